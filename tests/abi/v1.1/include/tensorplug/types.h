// The data that programs, plugins and the runtime pass to each other.
// Include runtime.h or plugin.h rather than this file.
//
// Rules that hold throughout the ABI:
//
// Growth     A struct that starts with `struct_size` may gain fields at its
//            end. Whoever allocates one sets that field to `sizeof` the struct
//            and zeroes what it does not use. Nobody but the runtime checks it.
//            Other structs never change. Enums and flags may gain values.
// Errors     A function that can fail returns a TpError*, null on success. The
//            receiver frees it or returns it on. A failed call has no results.
// Ownership  Arguments are borrowed for the call and results belong to the
//            caller. Anything that comes with a deleter belongs to the receiver
//            from that call on, even if the call fails.
// Fields     Structs that the runtime allocates are read-only, except for the
//            fields that a hook is asked to set.

#ifndef TENSORPLUG_TYPES_H_
#define TENSORPLUG_TYPES_H_

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(DLPACK_MAJOR_VERSION) || DLPACK_MAJOR_VERSION != 1
#error "tensorplug needs dlpack.h 1.x: use `tensorplug config --cflags`"
#endif

#ifdef __cplusplus
extern "C" {
#endif

// A runtime serves code built for its own major version and for any minor
// version up to its own.
#define TP_ABI(major, minor) ((uint32_t)(major) << 16 | (uint32_t)(minor))
#define TP_ABI_VERSION TP_ABI(1, 1)

#define TP_EXPORT __attribute__((visibility("default")))

// Lets an enum hold the values that later versions add.
#ifdef __cplusplus
#define TP_INT32 : int32_t
#else
#define TP_INT32
#endif

#define TP_MAX_RANK 64

// A dimension that differs between the components of a composite device or, in
// a kernel's result slot, one that depends on the data.
#define TP_UNKNOWN_DIM (-1)

// ---------------------------------------------------------------- Errors ----

// The canonical codes of Abseil, gRPC and PJRT, and one of our own.
typedef enum TpCode TP_INT32 {
  TP_CANCELLED = 1,
  TP_UNKNOWN = 2,
  TP_INVALID_ARGUMENT = 3,
  TP_DEADLINE_EXCEEDED = 4,
  TP_NOT_FOUND = 5,
  TP_ALREADY_EXISTS = 6,
  TP_PERMISSION_DENIED = 7,
  TP_RESOURCE_EXHAUSTED = 8,
  TP_FAILED_PRECONDITION = 9,
  TP_ABORTED = 10,
  TP_OUT_OF_RANGE = 11,   // An index, an axis or a scalar.
  TP_UNIMPLEMENTED = 12,  // A dtype that the op or the device does not have.
  TP_INTERNAL = 13,
  TP_UNAVAILABLE = 14,
  TP_DATA_LOSS = 15,
  TP_UNAUTHENTICATED = 16,
  // From an optional hook or a kernel: it did nothing, and the runtime goes on
  // as if it were absent. The runtime itself never returns this code.
  TP_DECLINED = 100,
} TpCode;

// Made by TpRuntime.error_new and freed by TpRuntime.error_free.
typedef struct TpError {
  TpCode code;
  const char* message;
} TpError;

// Receives UTF-8 text, piece by piece.
typedef struct TpSink {
  void (*write)(void* state, const char* text);
  void* state;
} TpSink;

// -------------------------------------------------------------- Contexts ----

typedef enum TpFallback TP_INT32 {
  TP_FALLBACK_INHERIT = 0,  // Allowed, if no parent says otherwise.
  TP_FALLBACK_ALLOW = 1,
  TP_FALLBACK_FORBID = 2,
} TpFallback;

// A trace or a tape. It sees the calls whose context, or a parent of it, names
// it; but a trace hides the recorders of its parents.
typedef struct TpRecorder TpRecorder;

// The settings of a call; null means the defaults. A hook passes the context
// that it was given to every runtime function that it calls, from any thread,
// until it returns; such calls are never recorded. To change a setting, make a
// child on the stack:
//
//   TpContext child = {sizeof child, .parent = context, .threads = 2};
typedef struct TpContext {
  size_t struct_size;
  const struct TpContext* parent;  // Supplies the settings left zero here.
  int32_t threads;  // The most threads to compute on; 0 leaves it open.
  TpFallback fallback;
  TpRecorder* recorder;  // Works inside those of the parents.
  // A hook that waits may ask this now and then, on any thread, and gives up
  // with TP_CANCELLED if it says so. Null if nothing interrupts the call.
  bool (*interrupted)(void);
  const void* reserved;  // The runtime's; null in a context of your own.
  // 1 once the call has begun to overwrite a variable or a tensor, which would
  // be lost if the call stopped. A hook then applies no timeout, and
  // `interrupted` is null. Since 1.1.
  uint64_t must_finish;
  // Says where the user's code is, as "model.py:12", in text that lasts until
  // the thread asks again. It may be null or return null. Since 1.1.
  const char* (*locate)(void);
  // While a profile runs, the number of the kernel's call, the run or the copy
  // that was given this context, for TpTiming.call. Otherwise 0. Calls that
  // inherit it count as parts of that one. Since 1.1.
  uint64_t profiled;
} TpContext;

// --------------------------------------------------------------- Devices ----

enum {
  // Its hooks may run on several threads at once. Otherwise the runtime runs
  // them one at a time, on any thread; a hook may still re-enter its device.
  TP_DEVICE_THREAD_SAFE = 1 << 0,
  // Its hooks and kernels honour TpTensor.strides and TpTensor.offset, and it
  // has a kernel for `assign`. Views then cost nothing and writes are in place.
  // Otherwise its tensors are dense, row-major and never change while held.
  TP_DEVICE_STRIDED = 1 << 1,
  // It works in the child of a fork, restarting any threads. Otherwise a device
  // opened before the fork only returns errors there.
  TP_DEVICE_FORK_SAFE = 1 << 2,

  // Since 1.1. The runtime clears these four on a device that has components,
  // so a wrapper may copy its component's flags.

  // It computes in host memory, as `cpu` does. It is strided, imports and
  // exports kDLCPU memory, finishes its work before it returns, and has a
  // kernel for each op that does not decompose. Nothing falls back from it, and
  // its 0-d tensors may be inputs of an op on any device.
  TP_DEVICE_HOST = 1 << 3,
  // A payload holds only bytes, and its hooks take the shape from the tensor.
  // Tensors of several shapes can then share one, so a reshape costs nothing.
  TP_DEVICE_FLAT = 1 << 4,
  // A run that replaces arguments leaves them as they were if it fails for its
  // input or is interrupted, and returns that error itself. Only TP_DATA_LOSS
  // means that it overwrote one. Without this flag, the runtime first runs the
  // ops that can fail, as a program of their own.
  TP_DEVICE_ATOMIC_RUNS = 1 << 5,
  // Its `collective` hook checks which op it is given. Without this flag, the
  // hook is offered only all_reduce.
  TP_DEVICE_ALL_COLLECTIVES = 1 << 6,

  // Since 1.1.

  // For a device that holds int32 but not int64: its kernels and programs take
  // and give indices as int32. Without this flag, it is not offered the ops
  // that have indices.
  TP_DEVICE_INT32_INDICES = 1 << 7,
  // Its kernels for the ops with TP_OP_VIEW make no sub-buffers: a result has
  // memory of its own, or the very payload of its input. Without this flag,
  // neither the input nor the result is donated while the other lives.
  TP_DEVICE_NO_SUB_BUFFERS = 1 << 8,

  // How its arithmetic departs from IEEE 754. `tensorplug check` and the device
  // `verify` allow for that, and for no more. Since 1.1.

  // It may take a subnormal input for zero.
  TP_DEVICE_FLUSHES_SUBNORMALS = 1 << 9,
  // Its matrix products and convolutions keep 10 or 7 bits of the fraction of
  // each float32 factor.
  TP_DEVICE_TF32_PRODUCTS = 1 << 10,
  TP_DEVICE_BFLOAT16_PRODUCTS = 1 << 11,
};

// An open device. Equal specs give the same pointer.
typedef struct TpDevice {
  size_t struct_size;
  const char* name;  // The canonical spec, such as "cpu(threads=1):0".
  const char* kind;
  int32_t ordinal;
  // One value for each of TpPlugin.options, null where the spec gives none.
  const char* const* options;
  struct TpDevice* const* components;  // Open for as long as this device is.
  size_t num_components;

  // TpPlugin.open may set the rest. The runtime copies `hooks` and `dtypes`
  // when it returns.
  void* state;                  // The first argument of every hook.
  const struct TpHooks* hooks;  // Starts as TpPlugin.hooks.
  uint32_t flags;               // Starts as TpPlugin.flags.
  const DLDataType* dtypes;     // What it can hold; null for every dtype.
  size_t num_dtypes;
  DLDevice dl_device;  // Starts as {kDLExtDev, ordinal}.
  intptr_t stream;     // What DLPack producers are to order their work before.
  // For a composite device that spans processes: how many components it has in
  // all, and the place of `components` among them. Start as num_components, 0.
  size_t total_components;
  size_t first_component;

  // The runtime's: the file of its plugin, or null if that has none. Since 1.1.
  const char* path;
} TpDevice;

// --------------------------------------------------------------- Tensors ----

enum {
  // Imported as read-only: a write is an error.
  TP_TENSOR_READ_ONLY = 1 << 0,
  // Its memory stands for other values too, as after `unpack` or
  // `broadcast_to`: a write gives a new tensor, and exports are read-only.
  TP_TENSOR_COPY_ON_WRITE = 1 << 1,
  // It stands for a value in a trace, and has no payload. Hooks never meet one.
  TP_TENSOR_TRACED = 1 << 2,
  // It comes from TpRuntime.make_mutable, or is a view of such a tensor. It has
  // no payload of its own, and hooks never meet one. Since 1.1.
  TP_TENSOR_INDIRECT = 1 << 3,
};

typedef struct TpInts {
  const int64_t* data;
  size_t size;
} TpInts;

// A reference-counted tensor. Only the runtime allocates one.
typedef struct TpTensor {
  size_t struct_size;
  TpDevice* device;  // Null for a host scalar (TpRuntime.scalar).
  void* payload;     // The device's own; the runtime never looks behind it.
  DLDataType dtype;
  int32_t rank;
  int64_t* shape;
  // In elements. On a strided device they may be zero or negative.
  const int64_t* strides;
  // Bytes from the payload's origin to element 0; may be negative. Always 0
  // unless the device is strided.
  int64_t offset;
  uint32_t flags;
  // On a composite device, bit 0 is set if the components' parts may differ,
  // bit 1 if their own components' may, and so on. 0 means replicated.
  uint32_t varies;
} TpTensor;

// What a trace knows of a tensor.
typedef struct TpType {
  TpDevice* device;  // Null for the default device.
  DLDataType dtype;
  uint32_t varies;
  TpInts shape;
} TpType;

// The number of elements, or TP_UNKNOWN_DIM.
static inline int64_t tp_num_elements(const TpTensor* tensor) {
  int64_t count = 1;
  for (int32_t i = 0; i < tensor->rank; ++i) {
    if (tensor->shape[i] == TP_UNKNOWN_DIM) return TP_UNKNOWN_DIM;
    count *= tensor->shape[i];
  }
  return count;
}

// The size of the elements laid out densely. Every dimension must be known.
static inline size_t tp_num_bytes(const TpTensor* tensor) {
  return (size_t)tp_num_elements(tensor) * (tensor->dtype.bits / 8);
}

// Byte counts of a device's memory; -1 where unknown.
typedef struct TpMemory {
  size_t struct_size;
  int64_t in_use;  // Held by live tensors.
  int64_t cached;  // Kept for reuse.
  int64_t limit;
} TpMemory;

// The time that a device took for a call, or for one step of a program, by its
// own measurement. Since 1.1.
typedef struct TpTiming {
  size_t struct_size;
  uint64_t call;  // TpContext.profiled.
  // Of a step: the names of its ops, as "matmul, add", and the type of its
  // result. Null and zero for the whole call.
  const char* ops;
  DLDataType dtype;
  TpInts shape;
  // In nanoseconds. `start` is by CLOCK_MONOTONIC, or 0 if it is not known.
  int64_t start;
  int64_t duration;
} TpTiming;

// ------------------------------------------------------------------- Ops ----

// What a parameter of an op takes, and what an attribute holds.
typedef enum TpKind TP_INT32 {
  TP_NONE = 0,  // An attribute that is left to its default.
  // Attributes.
  TP_BOOL = 1,
  TP_INT = 2,
  TP_FLOAT = 3,  // Callers may give a TP_INT.
  TP_INTS = 4,   // Callers may give a single TP_INT.
  TP_DTYPE = 5,
  TP_STRING = 6,
  TP_NUMBER = 7,  // Of parameters only: a TP_INT or a TP_FLOAT.
  // Inputs.
  TP_OPERAND = 16,   // Kernels see, in one dtype, all whose values are read.
  TP_OPERANDS = 17,  // One or more: all of the call's inputs.
  TP_MASK = 18,      // Kernels see bool.
  TP_INDICES = 19,   // Kernels see int64, or as TP_DEVICE_INT32_INDICES says.
  // Kernels see uint8. Since 1.1; an older plugin is not offered such an op.
  TP_BYTES = 20,
} TpKind;

typedef struct TpAttr {
  TpKind kind;
  union {
    int64_t i;  // TP_BOOL and TP_INT.
    double f;
    TpInts ints;
    DLDataType dtype;
    const char* string;
  };
} TpAttr;

enum {
  TP_PARAM_OPTIONAL = 1 << 0,  // An optional input may be null or left off.
  TP_PARAM_POSITIONAL_ONLY = 1 << 1,
  TP_PARAM_KEYWORD_ONLY = 1 << 2,
};

typedef struct TpParam {
  size_t struct_size;
  const char* name;
  TpKind kind;
  uint32_t flags;
  size_t position;  // Among the call's inputs, or among its attributes.
  TpAttr default_value;
} TpParam;

enum {
  TP_OP_PURE = 1 << 0,        // It has no effect but its results.
  TP_OP_VIEW = 1 << 1,        // On a strided device it needs no kernel.
  TP_OP_CREATES = 1 << 2,     // Front ends give it a `device` argument.
  TP_OP_COLLECTIVE = 1 << 3,  // It mixes the components of a composite device.
  // One of the few ops into which all others decompose, apart from those of
  // `linalg` and `fft`. Since 1.1.
  TP_OP_PRIMITIVE = 1 << 4,
};

// What the time of an op grows with. Since 1.1.
typedef enum TpCost TP_INT32 {
  TP_COST_UNKNOWN = 0,
  TP_COST_VIEW = 1,    // Nothing, on a strided device.
  TP_COST_INPUTS = 2,  // The size of its inputs, broadcast together.
  TP_COST_PAIRS = 3,   // The product of the sizes of its first two inputs.
  TP_COST_SHAPE = 4,   // The shape in its first attribute.
} TpCost;

// Facts about an op's results. Without any, each element is within the op's
// tolerance of the exact one, relative to its own size, for every input.
// Since 1.1.
enum {
  // The result has the elements of input 0 in their order, in another shape.
  TP_TRAIT_RESHAPES = 1 << 0,

  // What an error is relative to.
  TP_TRAIT_SUMS_TERMS = 1 << 1,  // The op's result for its inputs' magnitudes.
  TP_TRAIT_ABSOLUTE_BELOW_ONE = 1 << 2,  // The element's size, but at least 1.
  TP_TRAIT_NORMWISE = 1 << 3,            // The largest element of the result.
  // Its tolerance is for real numbers; complex ones are rounded a few times.
  TP_TRAIT_ROUNDS_COMPLEX = 1 << 4,
  // The exact result depends on the dtype, so a wider one is no reference.
  TP_TRAIT_OWN_PRECISION = 1 << 5,

  // What the op leaves open.
  TP_TRAIT_EITHER_ZERO = 1 << 6,   // The sign of a zero.
  TP_TRAIT_EITHER_PHASE = 1 << 7,  // All but the elements' magnitudes.
  TP_TRAIT_ANY_ORDER = 1 << 8,     // The order of those magnitudes.
  TP_TRAIT_UNSPECIFIED = 1 << 9,   // Every value.

  // Which inputs its tolerance holds for.
  TP_TRAIT_FINITE_INPUTS = 1 << 10,  // Only those without NaN and infinity.
  TP_TRAIT_SORTED_INPUT = 1 << 11,   // Only a sorted input 0.
  // Only an input 0 that is a well-conditioned, positive definite matrix.
  TP_TRAIT_CONDITIONED_INPUT = 1 << 12,

  // It is a matrix product or a convolution, or contains one.
  TP_TRAIT_MULTIPLIES_MATRICES = 1 << 13,
  // Each element comes from those at its place in the broadcast inputs.
  TP_TRAIT_ELEMENTWISE = 1 << 14,
};

// A row of the op table, valid for the life of the process. An op's name,
// parameters and meaning never change.
typedef struct TpOp {
  size_t struct_size;
  const char* name;
  const char* doc;
  const TpParam* const* params;  // Inputs and attributes, as Python lists them.
  size_t num_params;
  size_t num_results;
  uint32_t flags;
  // How far a floating-point result may lie from the exact one, in units of its
  // dtype's epsilon; 0 if it must be correctly rounded.
  int32_t tolerance;

  // Since 1.1.
  uint32_t traits;  // TP_TRAIT_*.
  TpCost cost;
  // Of a reduction, the op of two inputs that combines its elements, such as
  // "add" for `sum` and `mean`. Otherwise null.
  const char* combiner;
} TpOp;

// What an axis of an op's input or result corresponds to, and so how the op can
// be split. The labels are like the letters of einsum: those of matmul are
// (i, k), (k, j) -> (i, j). Since 1.1.
//
// Axes with the same label correspond: given a range of each, and all of the
// other axes, the op computes that range of its results. Where their lengths
// differ, the ranges are in proportion, and an axis of length 1 is broadcast.
// Over a label that no result has, such as k, the op combines by TpOp.combiner,
// or else adds. An input that lacks such a label, as a bias does, is added to
// the result once.
typedef struct TpAxis {
  int32_t label;   // From 0 on, or one of the two below.
  int64_t blocks;  // The axis has so many equal blocks, each with that label.
} TpAxis;

enum {
  TP_AXIS_WHOLE = -1,  // The op needs all of this axis.
  // The op needs all of it too, but the op's decomposition can split it.
  TP_AXIS_DECOMPOSE = -2,
};

// One application of an op. Programs pass it to TpRuntime.run, which passes a
// checked and canonical one to a kernel.
typedef struct TpCall {
  size_t struct_size;
  const TpOp* op;
  // Where it runs. Null for the inputs' device or, if they have none, the
  // default device.
  TpDevice* device;
  const TpTensor* const* inputs;
  size_t num_inputs;
  const TpAttr* attrs;  // By position. Callers may leave off the last ones.
  size_t num_attrs;
  // TpRuntime.run stores new references here. A kernel finds slots to fill.
  TpTensor** results;
  size_t num_results;
  // Bit i is about input i. From a caller: its values will not be read again,
  // though the caller still releases it. To a kernel: nothing else holds it and
  // it is dense, so its payload may be overwritten and become a result's.
  uint64_t donated;
} TpCall;

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // TENSORPLUG_TYPES_H_
