// The memory and the work queue of the `faulty` device. The queue is lazy: work
// runs only when something reads or waits, so faults of order always show.

#ifndef TENSORPLUG_TESTS_FAULTS_QUEUE_H_
#define TENSORPLUG_TESTS_FAULTS_QUEUE_H_

#include <pthread.h>
#include <string.h>

#include "tensorplug/plugin.h"

typedef struct Buffer {
  char* data;
  size_t size;
  int references;
  bool poisoned;
  DLManagedTensorVersioned* managed;  // Owns `data`, if that was imported.
} Buffer;

// A tensor as a job remembers it.
typedef struct Operand {
  Buffer* buffer;
  int64_t offset;
  int64_t count;
  size_t item_size;
  int32_t rank;
  int64_t shape[TP_MAX_RANK];
  int64_t strides[TP_MAX_RANK];
} Operand;

typedef struct Device Device;
typedef struct Job Job;

// Computes element `i` of a job's result. False if it cannot.
typedef bool (*Element)(const Device* device, const Job* job, int64_t i,
                        char* value);

struct Job {
  Element element;
  Operand inputs[2];
  Operand result;
  Job* next;
};

struct Device {
  const char* fault;
  pthread_mutex_t mutex;  // Guards the rest, and every buffer.
  Job* jobs;
  int64_t in_use;
  bool failed;
};

static inline bool Has(const Device* device, const char* fault) {
  return device->fault[0] == fault[0] && strcmp(device->fault, fault) == 0;
}

// Null if there is no room.
Buffer* Allocate(Device* device, size_t size);
void Release(Device* device, Buffer* buffer);

Operand OperandOf(const TpTensor* tensor);
// The element that broadcasts to element `i` of `whole`.
char* Address(const Operand* operand, const Operand* whole, int64_t i);

void Submit(Device* device, Job job);
void Flush(Device* device);

#endif  // TENSORPLUG_TESTS_FAULTS_QUEUE_H_
