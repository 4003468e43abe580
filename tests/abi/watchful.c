// A device that holds the runtime to what the 1.0 headers promise a hook: every
// tensor has a payload and known flags, and never changes. It is offered every
// op, keeps some of the inputs for a while, and declines.

#include <stdlib.h>
#include <string.h>
#include <tensorplug/plugin.h>

enum { kKept = 5 };

typedef struct Kept {
  TpTensor* tensor;
  void* payload;
  void* bytes;
} Kept;

static const TpRuntime* tp;
static Kept kept[kKept];
static size_t calls;

static TpError* Inspect(const TpTensor* tensor) {
  const uint32_t known = TP_TENSOR_READ_ONLY | TP_TENSOR_COPY_ON_WRITE;
  if (tensor->payload == NULL || tensor->offset != 0 ||
      (tensor->flags & ~known) != 0) {
    return tp->error_new(TP_INTERNAL, "a tensor that 1.0 does not know");
  }
  for (const Kept* old = kept; old < kept + kKept; ++old) {
    if (old->tensor != NULL &&
        (old->tensor->payload != old->payload ||
         memcmp(old->payload, old->bytes, tp_num_bytes(old->tensor)) != 0)) {
      return tp->error_new(TP_INTERNAL, "a tensor has changed");
    }
  }
  return NULL;
}

static void Keep(const TpTensor* tensor) {
  Kept* place = &kept[calls % kKept];
  tp->release(place->tensor);
  free(place->bytes);
  const size_t size = tp_num_bytes(tensor);
  *place = (Kept){tp->retain(tensor), tensor->payload, malloc(size + 1)};
  memcpy(place->bytes, tensor->payload, size);
}

static TpError* Kernel(void* state, const TpContext* context,
                       const TpCall* call) {
  if ((call->op->flags & TP_OP_PURE) == 0) {
    return tp->error_new(TP_INTERNAL,
                         "a write on a device that is not strided");
  }
  for (size_t i = 0; i < call->num_inputs; ++i) {
    if (call->inputs[i] == NULL) continue;
    TpError* error = Inspect(call->inputs[i]);
    if (error != NULL) return error;
    if (++calls % 3 == 0) Keep(call->inputs[i]);
  }
  return tp->error_new(TP_DECLINED, "it only looks");
}

static TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                           DLDataType result, TpKernel* kernel,
                           void** kernel_state) {
  *kernel = Kernel;
  return NULL;
}

static TpError* CopyToDevice(void* state, const TpContext* context,
                             const void* host, TpTensor* result) {
  result->payload = malloc(tp_num_bytes(result) + 1);
  if (host != NULL) memcpy(result->payload, host, tp_num_bytes(result));
  return NULL;
}

static TpError* CopyFromDevice(void* state, const TpContext* context,
                               const TpTensor* tensor, void* host) {
  TpError* error = Inspect(tensor);
  if (error == NULL && tp_num_bytes(tensor) > 0) {
    memcpy(host, tensor->payload, tp_num_bytes(tensor));
  }
  return error;
}

static void Deallocate(void* state, void* payload) { free(payload); }

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const TpHooks kHooks = {.struct_size = sizeof(TpHooks),
                                 .copy_to_device = CopyToDevice,
                                 .copy_from_device = CopyFromDevice,
                                 .deallocate = Deallocate,
                                 .find_kernel = FindKernel};
  static const TpPlugin kPlugin = {.struct_size = sizeof(TpPlugin),
                                   .abi_version = TP_ABI_VERSION,
                                   .kind = "watchful",
                                   .hooks = &kHooks};
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
