// The arithmetic of the `faulty` device, one element at a time.

#ifndef TENSORPLUG_TESTS_FAULTS_ELEMENTS_H_
#define TENSORPLUG_TESTS_FAULTS_ELEMENTS_H_

#include "tests/faults/queue.h"

// Null if the device has no kernel for it.
Element ElementOf(const TpOp* op, DLDataType dtype);

// These two handle only vectors. The softmax does not subtract its maximum.
bool Take(const Device* device, const Job* job, int64_t i, char* value);
bool NaiveSoftmax(const Device* device, const Job* job, int64_t i, char* value);

#endif  // TENSORPLUG_TESTS_FAULTS_ELEMENTS_H_
