// A device that claims to shard over its component, and has two faults. It only
// ever replicates, and it plans a program by running it.

#include <string.h>

#include "tensorplug/plugin.h"

enum { kMaxTensors = 8 };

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

static TpError* Supports(void* mesh, const TpCall* call) {
  if (strcmp(call->op->name, "add") == 0) return NULL;
  return tp->error_new(TP_DECLINED, "it only adds");
}

static TpError* Run(void* function, const TpContext* context,
                    const TpCall* call) {
  const TpTensor* args[kMaxTensors];
  for (size_t i = 0; i < call->num_inputs; ++i) {
    args[i] = call->inputs[i]->payload;
  }
  TpTensor* results[kMaxTensors] = {NULL};
  TpError* error =
      tp->function_call(context, function, (TpTensors){args, call->num_inputs},
                        results, call->num_results);
  for (size_t i = 0; i < call->num_results; ++i) {
    call->results[i]->payload = results[i];
  }
  return error;
}

static void Release(void* function) { tp->function_free(function); }

static TpError* Compile(void* mesh, const TpContext* context,
                        const TpProgram* program, TpExecutable* result) {
  if (program->num_args > kMaxTensors || program->num_results > kMaxTensors) {
    return tp->error_new(TP_DECLINED, "too many arguments or results");
  }
  TpFunction* function = NULL;
  TpError* error = tp->function_of(program, mesh, &function);
  if (error != NULL) return error;
  result->state = function;
  result->run = Run;
  result->plan = Run;
  result->release = Release;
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
                                 .supports = Supports,
                                 .compile = Compile,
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
