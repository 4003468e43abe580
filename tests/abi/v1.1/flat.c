// A device as an author of 1.1 wrote it in C. Its payloads are plain bytes, of
// which it can read and write a range, and it times its one kernel itself.

#include <stdlib.h>
#include <string.h>
#include <tensorplug/plugin.h>

static const TpRuntime* tp;

static TpError* Allocate(TpTensor* slot) {
  slot->payload = malloc(tp_num_bytes(slot) + 1);
  if (slot->payload != NULL) return NULL;
  return tp->error_new(TP_RESOURCE_EXHAUSTED, "no room");
}

static void Deallocate(void* state, void* payload) { free(payload); }

static TpError* ReadRange(void* state, const TpContext* context,
                          const TpTensor* tensor, size_t offset, size_t size,
                          void* host) {
  if (size > 0) memcpy(host, (const char*)tensor->payload + offset, size);
  return NULL;
}

static TpError* WriteRange(void* state, const TpContext* context,
                           const TpTensor* tensor, size_t offset, size_t size,
                           const void* host) {
  if (size > 0) memcpy((char*)tensor->payload + offset, host, size);
  return NULL;
}

static TpError* CopyToDevice(void* state, const TpContext* context,
                             const void* host, TpTensor* result) {
  TpError* error = Allocate(result);
  if (error != NULL) return error;
  return WriteRange(state, context, result, 0, tp_num_bytes(result), host);
}

static TpError* CopyFromDevice(void* state, const TpContext* context,
                               const TpTensor* tensor, void* host) {
  return ReadRange(state, context, tensor, 0, tp_num_bytes(tensor), host);
}

static TpError* Invert(void* state, const TpContext* context,
                       const TpCall* call) {
  TpError* error = Allocate(call->results[0]);
  if (error != NULL) return error;
  const unsigned char* from = call->inputs[0]->payload;
  unsigned char* to = call->results[0]->payload;
  const size_t size = tp_num_bytes(call->results[0]);
  for (size_t i = 0; i < size; ++i) to[i] = (unsigned char)~from[i];
  tp->profile_add(&(TpTiming){.struct_size = sizeof(TpTiming),
                              .call = context->profiled,
                              .duration = 1});
  return NULL;
}

static TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                           DLDataType result, TpKernel* kernel,
                           void** kernel_state) {
  if (operands.code == kDLInt && (op->traits & TP_TRAIT_ELEMENTWISE) != 0 &&
      strcmp(op->name, "bitwise_invert") == 0) {
    *kernel = Invert;
  }
  return NULL;
}

// Its kernel has reported each time already.
static TpError* ReportTimings(void* state, const TpContext* context) {
  return NULL;
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const TpHooks kHooks = {.struct_size = sizeof kHooks,
                                 .copy_to_device = CopyToDevice,
                                 .copy_from_device = CopyFromDevice,
                                 .deallocate = Deallocate,
                                 .find_kernel = FindKernel,
                                 .read_range = ReadRange,
                                 .write_range = WriteRange,
                                 .report_timings = ReportTimings};
  static const TpPlugin kPlugin = {
      .struct_size = sizeof kPlugin,
      .abi_version = TP_ABI_VERSION,
      .kind = "flat",
      .hooks = &kHooks,
      .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_FORK_SAFE | TP_DEVICE_FLAT |
               TP_DEVICE_NO_SUB_BUFFERS,
      .num_devices = 2};
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
