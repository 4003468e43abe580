// A device that misbehaves on request. Its kernel for `negative` of float32
// fails if the first element is 13, and if that is 100 or more, first sleeps
// for as many milliseconds. A wait for a float32 tensor does likewise. If the
// element is 14, `negative` succeeds, and one later wait for the device fails.

#define _POSIX_C_SOURCE 200809L

#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "tests/fixtures/heap.h"

static atomic_int late_failures;

static TpError* Obey(float order) {
  if (order == 13) return tp->error_new(TP_UNAVAILABLE, "unlucky");
  if (order >= 100) {
    const long ms = (long)order;
    struct timespec left = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0) {
    }
  }
  return NULL;
}

static TpError* Negative(void* state, const TpContext* context,
                         const TpCall* call) {
  const float* x = call->inputs[0]->payload;
  if (x == NULL) return NULL;
  if (x[0] == 14) ++late_failures;
  TpTensor* result = call->results[0];
  TpError* error = Obey(x[0]);
  if (error == NULL) error = CopyToDevice(state, context, x, result);
  for (int64_t i = 0; error == NULL && i < tp_num_elements(result); ++i) {
    ((float*)result->payload)[i] = -x[i];
  }
  return error;
}

// So that a stalled update does not fall back when it resumes, in a later test.
static TpError* Add(void* state, const TpContext* context, const TpCall* call) {
  const TpTensor* a = call->inputs[0];
  const TpTensor* b = call->inputs[1];
  TpTensor* sum = call->results[0];
  const int64_t size = tp_num_elements(sum);
  if (tp_num_elements(a) != size || tp_num_elements(b) != size) {
    return tp->error_new(TP_DECLINED, "no broadcasting");
  }
  TpError* error = CopyToDevice(state, context, a->payload, sum);
  for (int64_t i = 0; error == NULL && i < size; ++i) {
    ((float*)sum->payload)[i] += ((const float*)b->payload)[i];
  }
  return error;
}

static bool IsFloat32(DLDataType dtype) {
  return dtype.code == kDLFloat && dtype.bits == 32;
}

static TpError* Wait(void* state, const TpContext* context,
                     const TpTensor* tensor) {
  if (tensor != NULL) {
    const float* x = tensor->payload;
    return x != NULL && IsFloat32(tensor->dtype) ? Obey(x[0]) : NULL;
  }
  if (late_failures == 0) return NULL;
  --late_failures;
  return tp->error_new(TP_UNAVAILABLE, "unlucky after all");
}

static TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                           DLDataType result, TpKernel* kernel,
                           void** kernel_state) {
  if (!IsFloat32(operands)) return NULL;
  if (strcmp(op->name, "negative") == 0) *kernel = Negative;
  if (strcmp(op->name, "add") == 0) *kernel = Add;
  return NULL;
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const TpHooks kHooks = {.struct_size = sizeof(TpHooks),
                                 .copy_to_device = CopyToDevice,
                                 .copy_from_device = CopyFromDevice,
                                 .deallocate = Deallocate,
                                 .find_kernel = FindKernel,
                                 .wait = Wait};
  static const TpPlugin kPlugin = {.struct_size = sizeof(TpPlugin),
                                   .abi_version = TP_ABI_VERSION,
                                   .kind = "unreliable",
                                   .hooks = &kHooks,
                                   .flags = TP_DEVICE_THREAD_SAFE};
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
