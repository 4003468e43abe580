// A tensorplug device with memory of its own, a summary and one kernel.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorplug/plugin.h>

static const TpRuntime* tp;

// Gives a result its memory. The runtime never looks behind a payload, so a
// device address or a handle would do as well as this pointer.
static TpError* Allocate(TpTensor* result) {
  const size_t size = tp_num_bytes(result);
  if (size == 0) return NULL;
  result->payload = malloc(size);
  if (result->payload != NULL) return NULL;
  return tp->error_new(TP_RESOURCE_EXHAUSTED, "cannot allocate %zu bytes",
                       size);
}

static TpError* CopyToDevice(void* state, const TpContext* context,
                             const void* host, TpTensor* result) {
  TpError* error = Allocate(result);
  if (result->payload != NULL) {
    memcpy(result->payload, host, tp_num_bytes(result));
  }
  return error;
}

static TpError* CopyFromDevice(void* state, const TpContext* context,
                               const TpTensor* tensor, void* host) {
  if (tensor->payload != NULL) {
    memcpy(host, tensor->payload, tp_num_bytes(tensor));
  }
  return NULL;
}

static void Deallocate(void* state, void* payload) { free(payload); }

// With these two, a few elements move without the rest of their tensor.
static TpError* ReadRange(void* state, const TpContext* context,
                          const TpTensor* tensor, size_t offset, size_t size,
                          void* host) {
  memcpy(host, (const char*)tensor->payload + offset, size);
  return NULL;
}

static TpError* WriteRange(void* state, const TpContext* context,
                           const TpTensor* tensor, size_t offset, size_t size,
                           const void* host) {
  memcpy((char*)tensor->payload + offset, host, size);
  return NULL;
}

static TpError* Summarize(void* state, const TpContext* context,
                          const TpTensor* tensor, TpSink sink) {
  TpError* error = tp->print(context, tensor, TP_PRINT_VALUES, sink);
  if (error != NULL) return error;
  char detail[64];
  snprintf(detail, sizeof detail, " in %zu bytes", tp_num_bytes(tensor));
  sink.write(sink.state, detail);
  return NULL;
}

// Where element `i` of `result` finds its value in an input that is broadcast.
static int64_t Source(const TpTensor* input, const TpTensor* result,
                      int64_t i) {
  int64_t source = 0;
  for (int32_t back = 1; back <= input->rank; ++back) {
    const int32_t axis = input->rank - back;
    const int64_t length = result->shape[result->rank - back];
    if (input->shape[axis] != 1) source += i % length * input->strides[axis];
    i /= length;
  }
  return source;
}

// The runtime has checked the call and worked out the shape of the result.
static TpError* Add(void* state, const TpContext* context, const TpCall* call) {
  const TpTensor* x = call->inputs[0];
  const TpTensor* y = call->inputs[1];
  TpTensor* result = call->results[0];
  TpError* error = Allocate(result);
  if (result->payload == NULL) return error;

  const float* xs = x->payload;
  const float* ys = y->payload;
  float* sums = result->payload;
  const int64_t count = tp_num_elements(result);
  if (tp_num_elements(x) == count && tp_num_elements(y) == count) {
    for (int64_t i = 0; i < count; ++i) sums[i] = xs[i] + ys[i];
    return NULL;
  }
  for (int64_t i = 0; i < count; ++i) {
    sums[i] = xs[Source(x, result, i)] + ys[Source(y, result, i)];
  }
  return NULL;
}

// An op that gets no kernel here is decomposed, or else runs on the CPU.
static TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                           DLDataType result, TpKernel* kernel,
                           void** kernel_state) {
  if (operands.code != kDLFloat || operands.bits != 32) return NULL;
  if (strcmp(op->name, "add") == 0) *kernel = Add;
  return NULL;
}

static const TpHooks kHooks = {
    .struct_size = sizeof(TpHooks),
    .copy_to_device = CopyToDevice,
    .copy_from_device = CopyFromDevice,
    .deallocate = Deallocate,
    .summarize = Summarize,
    .find_kernel = FindKernel,
    .read_range = ReadRange,
    .write_range = WriteRange,
};

static const TpPlugin kPlugin = {
    .struct_size = sizeof(TpPlugin),
    .abi_version = TP_ABI_VERSION,
    .kind = "minimal",
    .hooks = &kHooks,
    // The hooks share no state and start no threads, and a payload is just
    // bytes, which any shape can share.
    .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_FORK_SAFE | TP_DEVICE_FLAT,
};

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
