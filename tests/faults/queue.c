#include "tests/faults/queue.h"

#include <stdlib.h>

Buffer* Allocate(Device* device, size_t size) {
  char* data = malloc(size + 1);
  if (data == NULL) return NULL;
  memset(data, 0xcd, size);  // Stale bytes might be the right answer.
  Buffer* buffer = malloc(sizeof *buffer);
  *buffer = (Buffer){.data = data, .size = size, .references = 1};
  device->in_use += (int64_t)size;
  return buffer;
}

void Release(Device* device, Buffer* buffer) {
  if (buffer == NULL || --buffer->references > 0) return;
  if (!Has(device, "rising_figures")) device->in_use -= (int64_t)buffer->size;
  DLManagedTensorVersioned* managed = buffer->managed;
  if (managed != NULL) {
    if (!Has(device, "lost_deleter")) managed->deleter(managed);
    if (Has(device, "double_deleter")) managed->deleter(managed);
  } else if (!Has(device, "leak")) {
    free(buffer->data);
  }
  Buffer* volatile again = Has(device, "double_free") ? buffer : NULL;
  free(buffer);
  free(again);
}

Operand OperandOf(const TpTensor* tensor) {
  Operand operand = {.buffer = tensor->payload,
                     .offset = tensor->offset,
                     .count = tp_num_elements(tensor),
                     .item_size = tensor->dtype.bits / 8,
                     .rank = tensor->rank};
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    operand.shape[axis] = tensor->shape[axis];
    operand.strides[axis] = tensor->strides[axis];
  }
  return operand;
}

char* Address(const Operand* operand, const Operand* whole, int64_t i) {
  int64_t position = 0;
  for (int32_t back = 1; back <= operand->rank; ++back) {
    const int64_t length = whole->shape[whole->rank - back];
    if (operand->shape[operand->rank - back] > 1) {
      position += i % length * operand->strides[operand->rank - back];
    }
    i /= length;
  }
  return operand->buffer->data + operand->offset +
         position * (int64_t)operand->item_size;
}

void Submit(Device* device, Job job) {
  ++job.result.buffer->references;
  for (int i = 0; i < 2; ++i) {
    if (job.inputs[i].buffer != NULL) ++job.inputs[i].buffer->references;
  }
  Job** place = &device->jobs;
  while (*place != NULL && !Has(device, "reordered")) place = &(*place)->next;
  job.next = *place;
  *place = malloc(sizeof job);
  **place = job;
}

// The result may overlap an input, so it is stored only once it is complete.
static bool Run(const Device* device, const Job* job) {
  const Operand* result = &job->result;
  const size_t size = result->item_size;
  char* staged = calloc(result->count + 1, size);
  for (int64_t i = 0; i < result->count; ++i) {
    const int64_t index = Has(device, "index_16") ? (uint16_t)i : i;
    char* value = staged + i * size;
    if (!job->element(device, job, index, value)) {
      if (!Has(device, "failure_leak")) free(staged);
      return false;
    }
    if (Has(device, "overlap")) memcpy(Address(result, result, i), value, size);
  }
  for (int64_t i = 0; i < result->count; ++i) {
    memcpy(Address(result, result, i), staged + i * size, size);
  }
  free(staged);
  return true;
}

void Flush(Device* device) {
  while (device->jobs != NULL) {
    Job* job = device->jobs;
    device->jobs = job->next;
    bool poisoned = !Run(device, job);
    device->failed |= poisoned;
    for (int i = 0; i < 2; ++i) {
      Buffer* input = job->inputs[i].buffer;
      if (input == NULL) continue;
      if (!Has(device, "lost_error")) poisoned |= input->poisoned;
      Release(device, input);
    }
    job->result.buffer->poisoned = poisoned;
    Release(device, job->result.buffer);
    free(job);
  }
}
