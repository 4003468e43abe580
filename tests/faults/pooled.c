// A small chip: float32 and int32 in a pool of memory, two ordinals, and slices
// that are sub-buffers. It conforms, unless it is opened as pooled(fault=NAME).
// With declares=NAME, it sets the flag that allows that fault's arithmetic.

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tensorplug/plugin.h>

static const TpRuntime* tp;

enum { kPoolBytes = 32 << 20 };

// A piece of the pool, or else a part of its `parent`.
typedef struct Block {
  char* data;
  size_t size;
  int references;
  struct Block* parent;
  struct Block* next;  // The next piece, by address.
} Block;

typedef struct Device {
  const char* fault;
  int ordinal;
  Block* pieces;
  _Alignas(16) char pool[kPoolBytes + 64];
} Device;

static bool Has(const Device* device, const char* fault) {
  return device->fault != NULL && strcmp(device->fault, fault) == 0;
}

static void* DataOf(const TpTensor* tensor) {
  return ((Block*)tensor->payload)->data;
}

// Takes the first gap that is large enough.
static TpError* Allocate(Device* device, TpTensor* slot) {
  const size_t size = tp_num_bytes(slot);
  char* start = device->pool;
  Block** link = &device->pieces;
  for (; *link != NULL && (size_t)((*link)->data - start) < size;
       link = &(*link)->next) {
    start = (*link)->data + (*link)->size;
  }
  if (size > (size_t)(device->pool + kPoolBytes - start)) {
    return tp->error_new(TP_RESOURCE_EXHAUSTED, "the pool is full");
  }
  Block* block = malloc(sizeof *block);
  *block = (Block){start, size, 1, NULL, *link};
  slot->payload = *link = block;
  return NULL;
}

static void Deallocate(void* state, void* payload) {
  Block* block = payload;
  if (--block->references > 0) return;
  Block** link = &((Device*)state)->pieces;
  while (*link != NULL && *link != block) link = &(*link)->next;
  if (*link != NULL) *link = block->next;
  if (block->parent != NULL) Deallocate(state, block->parent);
  free(block);
}

static TpError* CopyToDevice(void* state, const TpContext* context,
                             const void* host, TpTensor* result) {
  TpError* error = Allocate(state, result);
  if (error == NULL && host != NULL) {
    memcpy(DataOf(result), host, tp_num_bytes(result));
  }
  return error;
}

static TpError* CopyFromDevice(void* state, const TpContext* context,
                               const TpTensor* tensor, void* host) {
  if (tp_num_bytes(tensor) > 0) {
    memcpy(host, DataOf(tensor), tp_num_bytes(tensor));
  }
  return NULL;
}

static TpError* Decline(void) { return tp->error_new(TP_DECLINED, "not so"); }

static TpError* Slice(void* state, const TpContext* context,
                      const TpCall* call) {
  const TpTensor* x = call->inputs[0];
  TpTensor* result = call->results[0];
  if (x->rank == 0 || tp_num_bytes(result) == 0) return Decline();
  for (int32_t i = 0; i < x->rank; ++i) {
    if (call->attrs[2].ints.data[i] != 1) return Decline();
    if (i > 0 && result->shape[i] != x->shape[i]) return Decline();
  }
  const size_t row = tp_num_bytes(x) / (size_t)x->shape[0];
  Block* parent = Has(state, "weak_view") ? NULL : x->payload;
  if (parent != NULL) ++parent->references;
  Block* view = result->payload = malloc(sizeof *view);
  *view = (Block){(char*)DataOf(x) + row * (size_t)call->attrs[0].ints.data[0],
                  tp_num_bytes(result), 1, parent};
  return NULL;
}

static TpError* Add(void* state, const TpContext* context, const TpCall* call) {
  Device* device = state;
  TpTensor* result = call->results[0];
  const int64_t count = tp_num_elements(result);
  const int64_t others = tp_num_elements(call->inputs[1]);
  if (tp_num_elements(call->inputs[0]) != count ||
      (others != count && others != 1)) {
    return Decline();
  }
  if ((call->donated & 1) != 0) {
    result->payload = call->inputs[0]->payload;
  } else {
    TpError* error = Allocate(device, result);
    if (error != NULL) return error;
  }
  const float* xs = DataOf(call->inputs[0]);
  const float* ys = DataOf(call->inputs[1]);
  float* sums = DataOf(result);
  // As if it had been launched on the first device.
  if (Has(device, "first_ordinal") && device->ordinal > 0) return NULL;
  for (int64_t i = 0; i < count; ++i) {
    sums[i] = xs[i] + ys[i % others];
    if (Has(device, "flush") && fpclassify(sums[i]) == FP_SUBNORMAL) {
      sums[i] = 0;
    }
  }
  if (Has(device, "whole_vectors") && count > 4 && count % 4 != 0) {
    sums[count] = 0;
  }
  return NULL;
}

static float Factor(const Device* device, float x) {
  uint32_t bits = 0;
  memcpy(&bits, &x, sizeof x);
  if (Has(device, "tf32")) bits &= ~0x1fffU;
  if (Has(device, "bfloat16")) bits &= ~0xffffU;
  memcpy(&x, &bits, sizeof x);
  return x;
}

static TpError* Matmul(void* state, const TpContext* context,
                       const TpCall* call) {
  const TpTensor* a = call->inputs[0];
  const TpTensor* b = call->inputs[1];
  if (a->rank != 2 || b->rank != 2 || tp_num_elements(b) > 1 << 17) {
    return Decline();
  }
  TpError* error = Allocate(state, call->results[0]);
  if (error != NULL) return error;
  const int64_t depth = a->shape[1];
  const int64_t columns = b->shape[1];
  float* result = DataOf(call->results[0]);
  for (int64_t i = 0; i < a->shape[0] * columns; ++i) {
    const float* row = (float*)DataOf(a) + i / columns * depth;
    const float* column = (float*)DataOf(b) + i % columns;
    result[i] = 0;
    for (int64_t k = 0; k < depth; ++k) {
      result[i] += Factor(state, row[k]) * Factor(state, column[k * columns]);
    }
  }
  return NULL;
}

static TpError* Take(void* state, const TpContext* context,
                     const TpCall* call) {
  const TpTensor* x = call->inputs[0];
  if (x->rank != 1) return Decline();
  TpError* error = Allocate(state, call->results[0]);
  if (error != NULL) return error;
  const int32_t* indices = DataOf(call->inputs[1]);
  const int64_t count = tp_num_elements(call->inputs[1]);
  uint32_t* result = DataOf(call->results[0]);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index =
        indices[Has(state, "wide_indices") ? 2 * i % count : i];
    if (index < -x->shape[0] || index >= x->shape[0]) {
      return tp->error_new(TP_OUT_OF_RANGE, "an index is out of range");
    }
    result[i] = ((uint32_t*)DataOf(x))[(index + x->shape[0]) % x->shape[0]];
  }
  return NULL;
}

static TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                           DLDataType result, TpKernel* kernel,
                           void** kernel_state) {
  if (strcmp(op->name, "slice") == 0) *kernel = Slice;
  if (strcmp(op->name, "take") == 0) *kernel = Take;
  if (operands.code != kDLFloat) return NULL;
  if (strcmp(op->name, "add") == 0) *kernel = Add;
  if (strcmp(op->name, "matmul") == 0) *kernel = Matmul;
  return NULL;
}

static TpError* CountDevices(int32_t* count) {
  *count = 2;
  return NULL;
}

static TpError* Open(TpDevice* opened) {
  static const DLDataType kDtypes[] = {{kDLFloat, 32, 1}, {kDLInt, 32, 1}};
  static const struct {
    const char* name;
    uint32_t flag;
  } kFlags[] = {{"flush", TP_DEVICE_FLUSHES_SUBNORMALS},
                {"tf32", TP_DEVICE_TF32_PRODUCTS},
                {"bfloat16", TP_DEVICE_BFLOAT16_PRODUCTS}};
  Device* device = opened->state = calloc(1, sizeof *device);
  if (device == NULL) return tp->error_new(TP_RESOURCE_EXHAUSTED, "no pool");
  device->fault = opened->options[0];
  device->ordinal = opened->ordinal;
  const char* declared = opened->options[1];
  for (size_t i = 0; declared && i < sizeof kFlags / sizeof *kFlags; ++i) {
    if (strcmp(declared, kFlags[i].name) == 0) opened->flags |= kFlags[i].flag;
  }
  if (Has(device, "denied_views")) opened->flags |= TP_DEVICE_NO_SUB_BUFFERS;
  opened->dtypes = kDtypes;
  opened->num_dtypes = sizeof kDtypes / sizeof *kDtypes;
  return NULL;
}

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  static const char* const kOptions[] = {"fault", "declares", NULL};
  static const TpHooks kHooks = {.struct_size = sizeof(TpHooks),
                                 .copy_to_device = CopyToDevice,
                                 .copy_from_device = CopyFromDevice,
                                 .deallocate = Deallocate,
                                 .find_kernel = FindKernel,
                                 .close = free};
  static const TpPlugin kPlugin = {.struct_size = sizeof(TpPlugin),
                                   .abi_version = TP_ABI_VERSION,
                                   .kind = "pooled",
                                   .hooks = &kHooks,
                                   .flags = TP_DEVICE_INT32_INDICES,
                                   .options = kOptions,
                                   .open = Open,
                                   .count_devices = CountDevices};
  tp = runtime;
  *plugin = &kPlugin;
  return NULL;
}
