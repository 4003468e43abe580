#include "tests/faults/elements.h"

#include <math.h>
#include <string.h>

static float FloatAt(const Job* job, int input, int64_t i) {
  float value = 0;
  memcpy(&value, Address(&job->inputs[input], &job->result, i), sizeof value);
  return value;
}

static bool Add(const Device* device, const Job* job, int64_t i, char* value) {
  if (Has(device, "broadcast_16") &&
      job->inputs[0].count != job->inputs[1].count) {
    i = (uint16_t)i;
  }
  float sum = FloatAt(job, 0, i) + FloatAt(job, 1, i);
  if (Has(device, "imprecise")) sum = nextafterf(sum, 0);
  if (Has(device, "lost_zero_sign") && sum == 0) sum = 0;
  memcpy(value, &sum, sizeof sum);
  if (Has(device, "written_input") && job->inputs[1].count > i) {
    memcpy(Address(&job->inputs[1], &job->result, i), &sum, sizeof sum);
  }
  return true;
}

static bool Maximum(const Device* device, const Job* job, int64_t i,
                    char* value) {
  const float a = FloatAt(job, 0, i);
  const float b = FloatAt(job, 1, i);
  const float greater = a > b || (isnan(a) && !Has(device, "lost_nan")) ? a : b;
  memcpy(value, &greater, sizeof greater);
  return true;
}

static bool Copy(const Device* device, const Job* job, int64_t i, char* value) {
  memcpy(value, Address(&job->inputs[0], &job->result, i),
         job->result.item_size);
  return true;
}

bool Take(const Device* device, const Job* job, int64_t i, char* value) {
  const Operand* x = &job->inputs[0];
  int64_t index = 0;
  memcpy(&index, Address(&job->inputs[1], &job->result, i), sizeof index);
  if (index < -x->count || index >= x->count) return false;
  memcpy(value, Address(x, x, (index + x->count) % x->count), x->item_size);
  return true;
}

bool NaiveSoftmax(const Device* device, const Job* job, int64_t i,
                  char* value) {
  float sum = 0;
  for (int64_t j = 0; j < job->result.count; ++j) {
    sum += expf(FloatAt(job, 0, j));
  }
  const float share = expf(FloatAt(job, 0, i)) / sum;
  memcpy(value, &share, sizeof share);
  return true;
}

static const struct {
  const char* op;
  Element element;
  bool any_dtype;
} kKernels[] = {{"add", Add, false},
                {"maximum", Maximum, false},
                {"nn.softmax", NaiveSoftmax, false},
                {"assign", Copy, true},
                {"copy", Copy, true},
                {"take", Take, true}};

Element ElementOf(const TpOp* op, DLDataType dtype) {
  for (size_t i = 0; i < sizeof kKernels / sizeof *kKernels; ++i) {
    if (strcmp(op->name, kKernels[i].op) == 0 &&
        (kKernels[i].any_dtype || dtype.code == kDLFloat)) {
      return kKernels[i].element;
    }
  }
  return NULL;
}
