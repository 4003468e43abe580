// A device that claims to shard over its component, but only ever replicates.

#include "tensorplug/plugin.h"

static const TpRuntime* tp;

static TpError* CopyToDevice(void* mesh, const TpContext* context,
                             const void* host, TpTensor* result) {
  return tp->from_host(context, mesh, result->dtype,
                       (TpInts){result->shape, result->rank}, host,
                       (TpTensor**)&result->payload);
}

static TpError* CopyFromDevice(void* mesh, const TpContext* context,
                               const TpTensor* tensor, void* host) {
  return tp->to_host(context, tensor->payload, host, tp_num_bytes(tensor));
}

static void Deallocate(void* mesh, void* payload) { tp->release(payload); }

static TpError* Shard(void* mesh, const TpContext* context,
                      const TpTensor* source, int64_t axis, int64_t level,
                      TpTensor* result) {
  return tp->transfer(context, source, mesh, TP_COPY_ALWAYS,
                      (TpTensor**)&result->payload);
}

static TpError* Unpack(void* mesh, const TpContext* context,
                       const TpTensor* tensor, TpTensor** parts) {
  *parts = tp->retain(tensor->payload);
  return NULL;
}

static TpError* Open(TpDevice* device) {
  device->state = device->components[0];
  return NULL;
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const TpHooks kHooks = {.struct_size = sizeof(TpHooks),
                                 .copy_to_device = CopyToDevice,
                                 .copy_from_device = CopyFromDevice,
                                 .deallocate = Deallocate,
                                 .unpack = Unpack,
                                 .shard = Shard};
  static const TpPlugin kPlugin = {.struct_size = sizeof(TpPlugin),
                                   .abi_version = TP_ABI_VERSION,
                                   .kind = "unsplit",
                                   .hooks = &kHooks,
                                   .min_components = 1,
                                   .max_components = 1,
                                   .open = Open};
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
