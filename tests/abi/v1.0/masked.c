// A device as an author of 1.0 wrote it in C. It stores each byte masked, so
// that nothing but its hooks can read a tensor.

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <tensorplug/plugin.h>

static const TpRuntime* tp;

typedef struct Masked {
  unsigned char mask;
  atomic_llong bytes;
} Masked;

typedef struct Buffer {
  size_t size;
  unsigned char data[];
} Buffer;

static TpError* Allocate(Masked* device, TpTensor* slot) {
  const size_t size = tp_num_bytes(slot);
  Buffer* buffer = malloc(sizeof *buffer + size);
  if (buffer == NULL) return tp->error_new(TP_RESOURCE_EXHAUSTED, "no room");
  buffer->size = size;
  device->bytes += (long long)size;
  slot->payload = buffer;
  return NULL;
}

static void Deallocate(void* state, void* payload) {
  ((Masked*)state)->bytes -= (long long)((Buffer*)payload)->size;
  free(payload);
}

static void Mask(const Masked* device, const unsigned char* from,
                 unsigned char* to, size_t size) {
  for (size_t i = 0; i < size; ++i) to[i] = from[i] ^ device->mask;
}

static TpError* CopyToDevice(void* state, const TpContext* context,
                             const void* host, TpTensor* result) {
  TpError* error = Allocate(state, result);
  Buffer* buffer = result->payload;
  if (error == NULL) Mask(state, host, buffer->data, buffer->size);
  return error;
}

static TpError* CopyFromDevice(void* state, const TpContext* context,
                               const TpTensor* tensor, void* host) {
  const Buffer* buffer = tensor->payload;
  Mask(state, buffer->data, host, buffer->size);
  return NULL;
}

static TpError* Summarize(void* state, const TpContext* context,
                          const TpTensor* tensor, TpSink sink) {
  sink.write(sink.state, "masked ");
  return tp->print(context, tensor, TP_PRINT_VALUES, sink);
}

// Inverting a masked byte inverts the byte.
static TpError* Invert(void* state, const TpContext* context,
                       const TpCall* call) {
  TpError* error = Allocate(state, call->results[0]);
  const Buffer* from = call->inputs[0]->payload;
  Buffer* to = call->results[0]->payload;
  for (size_t i = 0; error == NULL && i < from->size; ++i) {
    to->data[i] = (unsigned char)~from->data[i];
  }
  return error;
}

static TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                           DLDataType result, TpKernel* kernel,
                           void** kernel_state) {
  if (operands.code == kDLInt && strcmp(op->name, "bitwise_invert") == 0) {
    *kernel = Invert;
  }
  return NULL;
}

static TpError* CopyFromPeer(void* state, const TpContext* context,
                             const TpTensor* source, TpTensor* result) {
  return tp->error_new(TP_DECLINED, "no way to %s", source->device->name);
}

static TpError* Memory(void* state, TpMemory* memory) {
  memory->in_use = ((Masked*)state)->bytes;
  return NULL;
}

static TpError* CountDevices(int32_t* count) {
  *count = 2;
  return NULL;
}

static TpError* Open(TpDevice* device) {
  Masked* masked = calloc(1, sizeof *masked);
  if (masked == NULL) return tp->error_new(TP_RESOURCE_EXHAUSTED, "no room");
  const char* letter = device->options[0];
  masked->mask = (unsigned char)(letter != NULL ? *letter : 0x55);
  device->state = masked;
  return NULL;
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const TpHooks kHooks = {.struct_size = sizeof kHooks,
                                 .copy_to_device = CopyToDevice,
                                 .copy_from_device = CopyFromDevice,
                                 .deallocate = Deallocate,
                                 .summarize = Summarize,
                                 .find_kernel = FindKernel,
                                 .copy_from_peer = CopyFromPeer,
                                 .memory = Memory,
                                 .close = free};
  static const char* const kOptions[] = {"mask", NULL};
  static const TpPlugin kPlugin = {
      .struct_size = sizeof kPlugin,
      .abi_version = TP_ABI_VERSION,
      .kind = "masked",
      .hooks = &kHooks,
      .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_FORK_SAFE,
      .options = kOptions,
      .count_devices = CountDevices,
      .open = Open};
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
