// A device that is not strided, and has flat payloads and the hooks for ranges.
// It conforms, unless it is opened as ranged(fault=NAME).

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <tensorplug/plugin.h>

static const TpRuntime* tp;

// The bytes copied to and from the host, for the tests of what an op costs.
TP_EXPORT atomic_size_t ranged_bytes_moved;

typedef struct Buffer {
  int64_t rows;  // Of the tensor that it was made for.
  char data[];
} Buffer;

static bool Has(const void* state, const char* fault) {
  return state != NULL && strcmp(state, fault) == 0;
}

static char* DataOf(const TpTensor* tensor) {
  return ((Buffer*)tensor->payload)->data;
}

static TpError* CopyToDevice(void* state, const TpContext* context,
                             const void* host, TpTensor* result) {
  const size_t size = tp_num_bytes(result);
  Buffer* buffer = result->payload = malloc(sizeof *buffer + size);
  if (buffer == NULL) return tp->error_new(TP_RESOURCE_EXHAUSTED, "no room");
  buffer->rows = result->rank > 0 ? result->shape[0] : 1;
  ranged_bytes_moved += size;
  if (size > 0) memcpy(buffer->data, host, size);
  return NULL;
}

static TpError* CopyFromDevice(void* state, const TpContext* context,
                               const TpTensor* tensor, void* host) {
  size_t size = tp_num_bytes(tensor);
  const int64_t rows = ((Buffer*)tensor->payload)->rows;
  if (Has(state, "stored_shape") && tensor->rank > 0 &&
      tensor->shape[0] > rows) {
    size = size / (size_t)tensor->shape[0] * (size_t)rows;
  }
  ranged_bytes_moved += size;
  if (size > 0) memcpy(host, DataOf(tensor), size);
  return NULL;
}

static void Deallocate(void* state, void* payload) { free(payload); }

static TpError* ReadRange(void* state, const TpContext* context,
                          const TpTensor* tensor, size_t offset, size_t size,
                          void* host) {
  if (Has(state, "offset_16")) offset = (uint16_t)offset;
  ranged_bytes_moved += size;
  memcpy(host, DataOf(tensor) + offset, size);
  return NULL;
}

static TpError* WriteRange(void* state, const TpContext* context,
                           const TpTensor* tensor, size_t offset, size_t size,
                           const void* host) {
  if (Has(state, "cleared_word")) {
    memset(DataOf(tensor) + offset / 4 * 4, 0, offset % 4);
  }
  ranged_bytes_moved += size;
  memcpy(DataOf(tensor) + offset, host, size);
  return NULL;
}

static TpError* Open(TpDevice* device) {
  device->state = (void*)device->options[0];
  return NULL;
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const char* const kOptions[] = {"fault", NULL};
  static const TpHooks kHooks = {.struct_size = sizeof(TpHooks),
                                 .copy_to_device = CopyToDevice,
                                 .copy_from_device = CopyFromDevice,
                                 .deallocate = Deallocate,
                                 .read_range = ReadRange,
                                 .write_range = WriteRange};
  static const TpPlugin kPlugin = {
      .struct_size = sizeof(TpPlugin),
      .abi_version = TP_ABI_VERSION,
      .kind = "ranged",
      .hooks = &kHooks,
      .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_FLAT,
      .options = kOptions,
      .open = Open};
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
