// What a program calls. A plugin receives the same table at its entry.
//
//   const TpRuntime* tp = tp_runtime(TP_ABI_VERSION);
//   TpDevice* cpu;
//   TpError* error = tp->device_open("cpu", &cpu);
//
// Every function may be called from any thread. None aborts the process, and
// the runtime tears nothing down at exit. types.h has the rules for errors and
// ownership.

#ifndef TENSORPLUG_RUNTIME_H_
#define TENSORPLUG_RUNTIME_H_

#include "tensorplug/program.h"
#include "tensorplug/types.h"

#ifdef __cplusplus
extern "C" {
#endif

struct TpPlugin;  // In plugin.h.

// Whether a result may share memory with its source.
typedef enum TpCopy TP_INT32 {
  TP_COPY_IF_NEEDED = 0,
  TP_COPY_ALWAYS = 1,
  TP_COPY_NEVER = 2,  // An error if it cannot share.
} TpCopy;

typedef enum TpPrint TP_INT32 {
  TP_PRINT_ALL = 0,      // The summary, then shape, dtype and device.
  TP_PRINT_SUMMARY = 1,  // What the summarize hook says.
  TP_PRINT_VALUES = 2,   // The values, copied to the host; skips the hook.
} TpPrint;

// A plugin file, whether or not it loaded.
typedef struct TpPluginInfo {
  size_t struct_size;
  const char* kind;
  const char* path;
  const char* error;  // Why it cannot be used; null if it can.
  int32_t num_devices;
  size_t min_components;
} TpPluginInfo;

// How to export a tensor through DLPack; null means all zero.
typedef struct TpExport {
  size_t struct_size;
  TpCopy copy;
  DLDevice device;  // Zero for the tensor's own. {kDLCPU, 0} always works.
  // The consumer's stream, which is made to wait for the tensor. 0 is the
  // device's default stream and -1 asks for no ordering.
  intptr_t stream;
} TpExport;

// Arguments on which to test an op.
typedef struct TpSample {
  size_t struct_size;
  // For each input, its shape as TP_INTS, or TP_NONE if it is absent. Indices
  // from -2 to 1 are in range.
  const TpAttr* shapes;
  size_t num_inputs;
  const TpAttr* attrs;
  size_t num_attrs;
} TpSample;

// A list of tensors that a call borrows.
typedef struct TpTensors {
  const TpTensor* const* data;
  size_t size;
} TpTensors;

// A function of the caller's, from tensors to tensors. The runtime may call it
// on any thread, until it calls `release`, which may be null.
typedef struct TpCallback {
  // Stores new references in `results`.
  TpError* (*call)(void* state, const TpContext* context, TpTensors inputs,
                   TpTensor** results, size_t num_results);
  void* state;
  void (*release)(void* state);
} TpCallback;

// A cell that holds a tensor. Its device, dtype and shape never change.
typedef struct TpVariable {
  size_t struct_size;
  TpDevice* device;
  DLDataType dtype;
  TpInts shape;
} TpVariable;

// A traced program, which is compiled at its first call.
typedef struct TpFunction TpFunction;

// Keeps the functions that one body of code was traced to, by signature: the
// types of the arguments, and a key for whatever else the body depends on.
// Any thread may use it. Since 1.1.
typedef struct TpCache TpCache;

// What a cache has for a call. Since 1.1.
typedef struct TpLookup {
  TpFunction* function;  // A new reference, or null if there is none.
  intptr_t note;         // What cache_add was given with the function.
  // The call's recorders must see the body itself, so the caller runs that:
  // through TpRuntime.function_run_body if there is a `function`.
  bool run_body;
} TpLookup;

// Says where the user's code is, as "model.py:12". `locate` may be null or
// return null. The text need only last until the next call.
typedef struct TpLocator {
  const char* (*locate)(void* state);
  void* state;
} TpLocator;

typedef enum TpStage TP_INT32 {
  TP_STAGE_TRACED = 0,
  TP_STAGE_OPTIMIZED = 1,    // Without identities and unused ops.
  TP_STAGE_PARTITIONED = 2,  // Cut into pieces, with the reasons.
  TP_STAGE_DEVICE = 3,       // What each device made of its pieces.
} TpStage;

typedef enum TpFormat TP_INT32 {
  TP_FORMAT_TEXT = 0,
  TP_FORMAT_GRAPHVIZ = 1,  // Not for TP_STAGE_DEVICE.
} TpFormat;

enum {
  // tape_gradient may be called more than once, so saved values are kept.
  TP_TAPE_PERSISTENT = 1 << 0,
  // It watches every variable that is read under it.
  TP_TAPE_WATCH_VARIABLES = 1 << 1,
  // Forward mode: it saves nothing, and computes a tangent beside each value.
  TP_TAPE_FORWARD = 1 << 2,
};

// What to differentiate, and with respect to what.
typedef struct TpGradient {
  size_t struct_size;
  TpTensors targets;
  // The cotangent of each target. The list or an entry may be null, for ones.
  const TpTensor* const* seeds;
  TpTensors sources;
  TpVariable* const* variables;
  size_t num_variables;
  // Receives a gradient for each source and then for each variable: null where
  // no target depends on it.
  TpTensor** results;
} TpGradient;

// How a tensor depends on what a tape watches. Since 1.1.
typedef enum TpTracking TP_INT32 {
  TP_UNTRACKED = 0,
  // It is watched, or was made from watched tensors and variables by calls that
  // the tape did not record (see TpRuntime.tape_missed).
  TP_TRACKED_SOURCE = 1,
  // It is, or comes from, the result of a call that the tape recorded.
  TP_TRACKED_RESULT = 2,
} TpTracking;

// A call that has succeeded, and that a tape did not see. Since 1.1.
typedef struct TpMissedCall {
  size_t struct_size;
  // What was run or read. With none of these, it was a call such as `transfer`.
  const TpOp* op;
  const TpFunction* function;
  const TpVariable* variable;
  TpTensors inputs;  // Entries of both lists may be null.
  TpTensors results;
} TpMissedCall;

// A new row for the op table, with one result.
typedef struct TpOpRow {
  size_t struct_size;
  // As in docs/ops.md, with a dotted name: "acme.axpy(x, y, a: float = 1)".
  const char* signature;
  const char* doc;
  const char* samples;  // "[2, 3] [3] a=2; [0] []"; may be null.
  int32_t tolerance;
  // Gives the result's type. `dtype` starts as that of the operands and `shape`
  // has room for TP_MAX_RANK. If null, the inputs are broadcast together.
  TpError* (*infer)(const TpCall* call, DLDataType* dtype, int32_t* rank,
                    int64_t* shape);
  // Optional: stores the result in call->results[0], using only TpRuntime.run
  // and TpRuntime.scalar. The runtime may try it on tensors with no data.
  TpError* (*decompose)(const TpContext* context, const TpCall* call);
  // Optional, and not needed beside a decomposition: stores the cotangent of
  // input `i`, given that of call->results[0]. It uses only TpRuntime.run and
  // TpRuntime.scalar, and is linear in `cotangent`; forward mode follows.
  TpError* (*derivative)(const TpContext* context, const TpCall* call,
                         const TpTensor* cotangent, size_t i,
                         TpTensor** result);
} TpOpRow;

// A function that works on tensors has a plain name. Any other starts with what
// it works on. `release` drops one of many references, and `free` the only one.
typedef struct TpRuntime {
  // These three keep their place in every major version.
  size_t struct_size;
  uint32_t abi_version;
  // Makes an error as printf would. Never returns null.
  TpError* (*error_new)(TpCode code, const char* format, ...)
      __attribute__((format(printf, 2, 3)));

  void (*error_free)(TpError* error);
  // Where warnings go, one to a call and on any thread, instead of stderr.
  void (*warning_redirect)(TpSink sink);

  // ----- Plugins. Kind `k` is the file tensorplug_k.so, loaded at its first
  // use from the folders in TENSORPLUG_PATH, the library's own folder,
  // or those given to plugin_add_dir, in that order.

  // Loads a file, once however it is named. `kind` may be null.
  TpError* (*plugin_load)(const char* path, const char** kind);
  TpError* (*plugin_add_dir)(const char* path);
  // Loads every plugin that can be found and reports on each.
  TpError* (*plugin_list)(void (*visit)(void* state, const TpPluginInfo* info),
                          void* state);

  // ----- Devices.

  // Opens a spec such as "cpu", "tpu:3" or "parallel(cpu, cpu(threads=1))".
  // Null opens the default device: TENSORPLUG_DEVICE, or else "cpu".
  TpError* (*device_open)(const char* spec, TpDevice** device);
  void (*device_retain)(TpDevice* device);
  // Undoes one device_open or device_retain. The device is torn down once it
  // is released as often and its last tensor is gone. Null is ignored.
  void (*device_release)(TpDevice* device);
  // Waits for the work behind `tensor`, or for all the work of `device` if
  // `tensor` is null, and returns any failure of that work.
  TpError* (*wait)(const TpContext* context, TpDevice* device,
                   const TpTensor* tensor);
  TpError* (*device_memory)(TpDevice* device, TpMemory* memory);

  // ----- Dtypes.

  // "float32", say; null for a dtype that tensors cannot have.
  const char* (*dtype_name)(DLDataType dtype);
  // The dtypes that tensors can have, in turn; false past the last.
  bool (*dtype_at)(size_t index, DLDataType* dtype);
  TpError* (*dtype_promote)(DLDataType a, DLDataType b, DLDataType* result);

  // ----- Tensors. A null `device` is the default device.

  // Copies dense row-major bytes to a device.
  TpError* (*from_host)(const TpContext* context, TpDevice* device,
                        DLDataType dtype, TpInts shape, const void* data,
                        TpTensor** result);
  // Copies a tensor to dense row-major bytes; `size` must be its byte count.
  TpError* (*to_host)(const TpContext* context, const TpTensor* tensor,
                      void* data, size_t size);
  // Makes a host scalar of bool, int64, uint64, float64 or complex128, for use
  // as an input. Like a Python number beside a NumPy array, it takes the device
  // and, within its kind, the dtype of the other inputs.
  TpError* (*scalar)(DLDataType dtype, const void* value, TpTensor** result);
  // Gives the tensor on `device`. Devices over the same memory can share it.
  TpError* (*transfer)(const TpContext* context, const TpTensor* tensor,
                       TpDevice* device, TpCopy copy, TpTensor** result);
  TpTensor* (*retain)(const TpTensor* tensor);
  // Does not wait for the device or for other threads. Null is ignored.
  void (*release)(const TpTensor* tensor);
  // A tensor that cannot be read prints as a placeholder with the reason.
  TpError* (*print)(const TpContext* context, const TpTensor* tensor,
                    TpPrint what, TpSink sink);

  // ----- Ops.

  const TpOp* (*op_find)(const char* name);  // Null if there is none.
  const TpOp* (*op_at)(size_t index);        // Null past the last.
  const TpSample* (*op_sample)(const TpOp* op, size_t index);  // Likewise.
  TpError* (*op_register)(const TpOpRow* row, const TpOp** op);
  // Checks and promotes the inputs, then tries the device's kernel, a compiled
  // program of that one op, the op's decomposition if all of it stays on the
  // device, and last the CPU, copying there and back. That fallback is counted,
  // and the context can forbid it.
  TpError* (*run)(const TpContext* context, const TpCall* call);
  // Reports the fallbacks since the process began.
  TpError* (*fallback_list)(void (*visit)(void* state, const char* op,
                                          const char* device, int64_t count),
                            void* state);

  // ----- Composite devices.

  // Copies one part to each component and joins them.
  TpError* (*pack)(const TpContext* context, TpDevice* device,
                   const TpTensor* const* parts, size_t num_parts,
                   TpTensor** result);
  // Gives one part for each component, without copying.
  TpError* (*unpack)(const TpContext* context, const TpTensor* tensor,
                     TpTensor** parts, size_t num_parts);
  // Splits along `axis` over the components, and on over theirs; the first
  // parts are longer by one where it does not divide. On a plain device this is
  // a transfer, so that one program serves both.
  TpError* (*shard)(const TpContext* context, const TpTensor* tensor,
                    TpDevice* device, int64_t axis, TpTensor** result);
  // Undoes `shard`. The result is on the first plain component.
  TpError* (*unshard)(const TpContext* context, const TpTensor* tensor,
                      int64_t axis, TpTensor** result);

  // For composite plugins: has one plugin run the collective `call` over its
  // own devices, with an input and a result on each. `done` is false if the
  // devices repeat or differ in kind, if TpHooks.collective is not offered such
  // a call, or if the plugin declines.
  TpError* (*collective)(const TpContext* context, const TpCall* call,
                         bool* done);

  // ----- Variables. No later write changes what was read or assigned.

  TpError* (*variable_new)(const TpContext* context, const TpTensor* value,
                           TpVariable** variable);
  TpError* (*variable_read)(const TpContext* context, TpVariable* variable,
                            TpTensor** result);
  // Converts `value` and broadcasts it, as `assign` does. Adds it if `add`.
  TpError* (*variable_assign)(const TpContext* context, TpVariable* variable,
                              const TpTensor* value, bool add);
  // Functions and tapes that use the variable keep it alive. Null is ignored.
  void (*variable_release)(TpVariable* variable);

  // ----- Programs. A recorder is used by one thread at a time.

  // Starts a trace, and stores a traced tensor in `args` for each type. Calls
  // whose context has the trace as its recorder then add to a program.
  TpError* (*trace_begin)(const TpType* types, size_t num_args,
                          TpLocator locator, TpRecorder** trace,
                          TpTensor** args);
  // Makes a function of the trace, which can then only be freed.
  TpError* (*trace_end)(const TpContext* context, TpRecorder* trace,
                        TpTensors results, TpFunction** function);
  void (*recorder_free)(TpRecorder* recorder);  // Null is ignored.
  // For plugins: keeps a piece as a function that runs on `device`, with any
  // dimensions where the piece's are unknown. What the piece has as constant
  // should be the same at each call, and what it replaces is donated.
  TpError* (*function_of)(const TpProgram* piece, TpDevice* device,
                          TpFunction** function);
  // Whether the arguments, and the variables that it reads, have the types that
  // the function was traced for.
  bool (*function_accepts)(const TpFunction* function, TpTensors args);
  // Runs a function. Its writes to variables take effect together. If it fails,
  // times out or is interrupted, they keep their values. Only if a device fails
  // while it overwrites one is that an error to read, until it is assigned
  // again. A trace sees its ops one by one. A tape in reverse mode usually sees
  // one step, whose derivative is compiled too; see docs/gradients.md.
  TpError* (*function_call)(const TpContext* context, TpFunction* function,
                            TpTensors args, TpTensor** results,
                            size_t num_results);
  // A function of a piece is shown as it last ran, if it has.
  TpError* (*function_text)(const TpContext* context, TpFunction* function,
                            TpStage stage, TpFormat format, TpSink sink);
  // A cache that has the function keeps it alive. Null is ignored.
  void (*function_free)(TpFunction* function);
  // Runs `callback` on CPU copies of the inputs, at once or in its turn within
  // a program, and moves its results, which have `types`, to their devices.
  TpError* (*host_call)(const TpContext* context, TpCallback callback,
                        TpTensors inputs, const TpType* types,
                        TpTensor** results, size_t num_results);

  // ----- Gradients.

  TpError* (*tape_new)(uint32_t flags, TpRecorder** tape);  // TP_TAPE_*.
  // `tangent` is for forward mode, and otherwise null.
  TpError* (*tape_watch)(const TpContext* context, TpRecorder* tape,
                         const TpTensor* tensor, const TpTensor* tangent);
  // Runs ordinary ops, which the other recorders of `context` see.
  TpError* (*tape_gradient)(const TpContext* context, TpRecorder* tape,
                            const TpGradient* request);
  // In forward mode. Stores null if the tensor depends on nothing watched.
  TpError* (*tape_tangent)(const TpContext* context, TpRecorder* tape,
                           const TpTensor* tensor, TpTensor** result);
  // Gives `outputs` again, as results whose derivative with respect to `inputs`
  // is `backward`. That gets a cotangent for each result, then the inputs, then
  // the results, and gives a cotangent, or null, for each input. It must be
  // linear in the cotangents.
  TpError* (*with_derivative)(const TpContext* context, TpCallback backward,
                              TpTensors inputs, TpTensors outputs,
                              TpTensor** results);

  // ----- DLPack.

  // Opens the device on which memory of `where` would be imported: the CPU for
  // host memory, and otherwise the open device that reports `where`. kDLExtDev
  // is refused, since it could be any plugin's.
  TpError* (*device_open_dlpack)(DLDevice where, TpDevice** device);
  // Takes `managed` over. A null `device` is as device_open_dlpack chooses.
  TpError* (*from_dlpack)(const TpContext* context,
                          DLManagedTensorVersioned* managed, TpDevice* device,
                          TpCopy copy, TpTensor** result);
  TpError* (*from_dlpack_legacy)(const TpContext* context,
                                 DLManagedTensor* managed, TpDevice* device,
                                 TpCopy copy, TpTensor** result);
  // The deleter of the result may be called on any thread.
  TpError* (*to_dlpack)(const TpContext* context, const TpTensor* tensor,
                        const TpExport* how, DLManagedTensorVersioned** result);
  // The legacy struct has no read-only flag, so such a tensor needs a copy.
  TpError* (*to_dlpack_legacy)(const TpContext* context, const TpTensor* tensor,
                               const TpExport* how, DLManagedTensor** result);

  // ----- Profiling.

  // Records the ops, copies and fallbacks of every thread until profile_stop,
  // which writes them as Trace Event JSON. One profile runs at a time.
  TpError* (*profile_start)(void);
  TpError* (*profile_stop)(TpSink sink);

  // ----- Caches of functions, for a front end's `jit`. Since 1.1.

  // It keeps the `capacity` functions that were used last.
  TpError* (*cache_new)(size_t capacity, TpCache** cache);
  // If this finds nothing, trace the body, add it, and call this again.
  TpError* (*cache_find)(const TpContext* context, TpCache* cache, TpInts key,
                         TpTensors args, TpLookup* found);
  // Takes a reference of its own to a function that was traced for a call of
  // cache_find with these arguments. `note` is the caller's, such as a pointer
  // to what it keeps beside the function. `dropped` is 0, or the note of a
  // function that the cache no longer has: the oldest one, or this one if
  // another thread has added the signature.
  TpError* (*cache_add)(const TpContext* context, TpCache* cache, TpInts key,
                        TpTensors args, TpFunction* function, intptr_t note,
                        intptr_t* dropped);
  void (*cache_free)(TpCache* cache);  // Null is ignored.
  // Calls `body`, the code that `function` was traced from, on this thread. Its
  // writes to the function's variables take effect as in function_call.
  TpError* (*function_run_body)(const TpContext* context, TpFunction* function,
                                TpError* (*body)(void* argument),
                                void* argument);

  // ----- Writes, and who else sees a tensor's elements. Since 1.1.

  // Gives a tensor with the value of `tensor` that acts, on any device, as one
  // on the CPU does: its views share its elements, and `assign` changes it in
  // place. That is `tensor` itself if it already does. A view of a broadcast
  // becomes read-only instead. Use the result in place of `tensor`.
  TpError* (*make_mutable)(const TpContext* context, const TpTensor* tensor,
                           TpTensor** result);
  // Gives a read-only tensor over the same memory. The caller promises that no
  // other library will change that memory, so it need not be read anew.
  TpError* (*promise_constant)(const TpTensor* tensor, TpTensor** result);
  // Gives the tensor on the CPU, for a library that may write to it. Where that
  // takes a copy, the runtime keeps the two equal for as long as the result
  // lives. If it cannot, the result is read-only.
  TpError* (*mirror)(const TpContext* context, const TpTensor* tensor,
                     TpTensor** result);
  // For a cache of what was derived from the memory behind a tensor: a number
  // that no other memory has, and that changes with each write. It is 0 if
  // another library may write there, and then nothing may be cached.
  uint64_t (*stamp)(const TpTensor* tensor);
  // If the memory is another library's, gives a tensor over it that also has
  // `flag`, TP_TENSOR_READ_ONLY or TP_TENSOR_COPY_ON_WRITE, so that no write
  // reaches that library. Otherwise gives `tensor` itself.
  TpError* (*protect_import)(const TpTensor* tensor, uint32_t flag,
                             TpTensor** result);

  // ----- For a front end that must not lose a gradient unnoticed. Since 1.1.
  // Any thread may call these, also while another is using the tape.

  // Asks each tape of `context`, also those outside a trace, and gives the
  // greatest of their answers.
  TpTracking (*tape_tracks)(const TpContext* context, const TpTensor* tensor);
  // Tells a tape of a call that was made without it, as on another thread. If
  // the call used what the tape tracks, a derivative that goes through one of
  // its results is an error from now on.
  TpError* (*tape_missed)(TpRecorder* tape, const TpMissedCall* call);

  // ----- More of plugins and of profiling. Since 1.1.

  // Adds a plugin that is part of the program. What the table points at must
  // live as long as the process. `path` is the file of its code, or null.
  TpError* (*plugin_add)(const struct TpPlugin* plugin, const char* path);
  // For a host that runs Python: from now on a plugin's file may end in .py.
  // `load` runs such a file, which is to call plugin_add with that `path`.
  void (*plugin_set_loader)(TpError* (*load)(const char* path));
  // For a device: adds to the running profile, if any. Callable on any thread.
  // The timings of a whole call add up, and replace the time in its hook.
  void (*profile_add)(const TpTiming* timing);
  // Writes a table for people of the running profile, or else of the last: the
  // time of each op, and the kernels that would save most.
  TpError* (*profile_table)(TpSink sink);
  // As profile_start, but it keeps only the table, whose size is bounded.
  TpError* (*profile_start_table)(void);
  // For a front end that runs `op` with another library's CPU kernel. Calls
  // `body` on this thread, and a profile shows that as a fallback from
  // `device`. `inputs` is for people, as "float32 [2, 3] [3]", or null.
  TpError* (*profile_fallback)(const char* op, TpDevice* device,
                               const char* inputs,
                               TpError* (*body)(void* argument),
                               void* argument);

  // ----- For a wrapper that must see each kernel that its component runs. It
  // takes just what the component takes, and the runtime then decomposes the
  // rest into calls of the wrapper. Since 1.1.

  // Whether the device's find_kernel gives a kernel, or the op needs none
  // there, as a view on a strided device.
  TpError* (*device_has_kernel)(TpDevice* device, const TpOp* op,
                                DLDataType operands, DLDataType result,
                                bool* has);
  // Whether the device's `supports` takes a call that the wrapper's was given.
  TpError* (*device_supports)(TpDevice* device, const TpCall* call,
                              bool* takes);
  // As `run`, for a call that a kernel was given, but with that route alone.
  // `done` is false if there is no kernel, or if it declines.
  TpError* (*run_kernel)(const TpContext* context, const TpCall* call,
                         bool* done);

  // ----- For a device that splits whole tensors over its one composite
  // component, as `sharded` does, and for its users. Since 1.1.

  // As `shard`, but over one level of that mesh. Level 0 is the outermost, and
  // -1 the innermost.
  TpError* (*shard_level)(const TpContext* context, const TpTensor* tensor,
                          TpDevice* device, int64_t axis, int64_t level,
                          TpTensor** result);
  // The next two read only the dtypes and shapes of the call's inputs, which
  // may be the caller's own structs, and none of its results.
  // Stores `count` axes: those of each input, and then those of each result.
  TpError* (*op_axes)(const TpCall* call, TpAxis* axes, size_t count);
  // Calls `visit` with the op's decomposition, if it has one that stays on the
  // call's device. The program lasts until `visit` returns. Its arguments are
  // the inputs that are present, and any of its values may be a result.
  TpError* (*op_decompose)(const TpContext* context, const TpCall* call,
                           TpError* (*visit)(void* state,
                                             const TpProgram* parts),
                           void* state);
  // As trace_end, for a trace without variables. `replaces` has an entry for
  // each result, as in TpProgram. A call of the function may overwrite an
  // argument that a result replaces, if only the caller holds that argument.
  TpError* (*trace_end_piece)(const TpContext* context, TpRecorder* trace,
                              TpTensors results, const int32_t* replaces,
                              TpFunction** function);
  // Calls TpExecutable.plan for the function's pieces, so that function_text
  // shows them as they would run on `args`. It does not run the function.
  TpError* (*function_plan)(const TpContext* context, TpFunction* function,
                            TpTensors args);
} TpRuntime;

// The library's only symbol. Null if it cannot serve `abi_version`.
TP_EXPORT const TpRuntime* tp_runtime(uint32_t abi_version);

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // TENSORPLUG_RUNTIME_H_
