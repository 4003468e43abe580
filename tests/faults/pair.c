// A composite of two devices that conforms, unless it is opened as
// pair(cpu, cpu, fault=NAME).

#include <stdlib.h>
#include <string.h>

#include "tensorplug/plugin.h"

enum { kMaxInputs = 8 };

typedef struct Pair {
  TpTensor* parts[2];
} Pair;

static const TpRuntime* tp;
static const char* kept_message;

static bool Has(const TpDevice* device, const char* fault) {
  return device->options[0] != NULL && strcmp(device->options[0], fault) == 0;
}

// The runtime deallocates a slot's payload if the hook fails.
static TpTensor** NewParts(TpTensor* slot) {
  slot->payload = calloc(1, sizeof(Pair));
  return ((Pair*)slot->payload)->parts;
}

static const TpTensor* PartOf(const TpTensor* tensor, int i) {
  return tensor != NULL ? ((const Pair*)tensor->payload)->parts[i] : NULL;
}

static TpError* CopyToDevice(void* state, const TpContext* context,
                             const void* host, TpTensor* result) {
  const TpDevice* device = state;
  TpTensor** parts = NewParts(result);
  TpError* error = NULL;
  for (int i = 0; i < 2 && error == NULL; ++i) {
    error =
        tp->from_host(context, device->components[i], result->dtype,
                      (TpInts){result->shape, result->rank}, host, &parts[i]);
  }
  if (error != NULL && Has(device, "failure_leak")) parts[0] = NULL;
  return error;
}

static TpError* CopyFromDevice(void* state, const TpContext* context,
                               const TpTensor* tensor, void* host) {
  return tp->to_host(context, PartOf(tensor, 0), host, tp_num_bytes(tensor));
}

static void Deallocate(void* state, void* payload) {
  tp->release(((Pair*)payload)->parts[0]);
  if (!Has(state, "leaked_part")) tp->release(((Pair*)payload)->parts[1]);
  free(payload);
}

static TpError* Forward(void* state, const TpContext* context,
                        const TpCall* call) {
  const TpDevice* device = state;
  if (call->num_inputs > kMaxInputs || call->num_results > 1) {
    return tp->error_new(TP_DECLINED, "too many inputs or results");
  }
  if (Has(device, "dropped_context")) context = NULL;
  TpTensor* slot = call->results[0];
  TpTensor** parts = NewParts(slot);
  for (int i = 0; i < 2; ++i) {
    const int source = Has(device, "first_part_only") ? 0 : i;
    const TpTensor* inputs[kMaxInputs];
    for (size_t j = 0; j < call->num_inputs; ++j) {
      inputs[j] = PartOf(call->inputs[j], source);
    }
    TpCall inner = *call;
    inner.struct_size = sizeof inner;
    inner.device = device->components[i];
    inner.inputs = inputs;
    inner.results = &parts[i];
    inner.donated = 0;
    TpError* error = tp->run(context, &inner);
    if (error != NULL) return error;
  }
  for (int32_t axis = 0; axis < slot->rank; ++axis) {
    const int64_t length = parts[0]->shape[axis];
    if (length == parts[1]->shape[axis]) slot->shape[axis] = length;
  }
  return NULL;
}

static TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                           DLDataType result, TpKernel* kernel,
                           void** kernel_state) {
  const bool collective = (op->flags & TP_OP_COLLECTIVE) != 0;
  if (!collective || Has(state, "forwarded_collective")) *kernel = Forward;
  return NULL;
}

static TpError* Wait(void* state, const TpContext* context,
                     const TpTensor* tensor) {
  if (kept_message != NULL) {
    return tp->error_new(TP_ABORTED, "after %s", kept_message);
  }
  const TpDevice* device = state;
  TpError* error = NULL;
  for (int i = 0; i < 2 && error == NULL; ++i) {
    error = tp->wait(context, device->components[i], PartOf(tensor, i));
  }
  return error;
}

static TpError* Pack(void* state, const TpContext* context,
                     const TpTensor* const* given, TpTensor* result) {
  TpTensor** parts = NewParts(result);
  for (int i = 0; i < 2; ++i) parts[i] = tp->retain(given[i]);
  return NULL;
}

static TpError* Unpack(void* state, const TpContext* context,
                       const TpTensor* tensor, TpTensor** parts) {
  for (int i = 0; i < 2; ++i) {
    parts[i] = tp->retain(PartOf(tensor, Has(state, "swapped") ? 1 - i : i));
  }
  return NULL;
}

static TpError* RunTogether(void* state, const TpContext* context,
                            TpError* (*body)(void*), void* argument) {
  TpError* error = body(argument);
  if (error == NULL) return NULL;
  if (!Has(state, "retried_body") && !Has(state, "lost_failure")) return error;
  tp->error_free(error);
  return Has(state, "retried_body") ? body(argument) : NULL;
}

static void NoteFailure(void* state, const char* message) {
  if (Has(state, "kept_message")) kept_message = message;
}

static TpError* Open(TpDevice* device) {
  device->state = device;
  return NULL;
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const char* const kOptions[] = {"fault", NULL};
  static const TpHooks kHooks = {.struct_size = sizeof(TpHooks),
                                 .copy_to_device = CopyToDevice,
                                 .copy_from_device = CopyFromDevice,
                                 .deallocate = Deallocate,
                                 .find_kernel = FindKernel,
                                 .wait = Wait,
                                 .pack = Pack,
                                 .unpack = Unpack,
                                 .run_together = RunTogether,
                                 .note_failure = NoteFailure};
  static const TpPlugin kPlugin = {.struct_size = sizeof(TpPlugin),
                                   .abi_version = TP_ABI_VERSION,
                                   .kind = "pair",
                                   .hooks = &kHooks,
                                   .options = kOptions,
                                   .min_components = 2,
                                   .max_components = 2,
                                   .open = Open};
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
