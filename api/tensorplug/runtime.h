// What a program calls. A plugin receives the same table at its entry.
//
//   const TpRuntime* tp = tp_runtime(TP_ABI_VERSION);
//   TpDevice* cpu;
//   TpError* error = tp->open("cpu", &cpu);
//
// Every function may be called from any thread. None aborts the process, and
// the runtime tears nothing down at exit. types.h has the rules for errors and
// ownership.

#ifndef TENSORPLUG_RUNTIME_H_
#define TENSORPLUG_RUNTIME_H_

#include "tensorplug/types.h"

#ifdef __cplusplus
extern "C" {
#endif

// Whether a result may share memory with its source.
typedef enum TpCopy {
  TP_COPY_IF_NEEDED = 0,
  TP_COPY_ALWAYS = 1,
  TP_COPY_NEVER = 2,  // An error if it cannot share.
} TpCopy;

typedef enum TpPrint {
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
  // and TpRuntime.scalar. The runtime may rehearse it on tensors with no data.
  TpError* (*decompose)(const TpContext* context, const TpCall* call);
} TpOpRow;

typedef struct TpRuntime {
  // These three keep their place in every major version.
  size_t struct_size;
  uint32_t abi_version;
  // Makes an error as printf would. Never returns null.
  TpError* (*error)(TpCode code, const char* format, ...)
      __attribute__((format(printf, 2, 3)));

  void (*error_free)(TpError* error);
  // Where warnings go, one to a call and on any thread, instead of stderr.
  void (*set_warning_sink)(TpSink sink);

  // ----- Plugins. Kind `k` is the file tensorplug_k.so, loaded at its first
  // use from the folders in TENSORPLUG_PATH, the library's own folder,
  // or those given to add_plugin_dir, in that order.

  // Loads a file, once however it is named. `kind` may be null.
  TpError* (*load_plugin)(const char* path, const char** kind);
  TpError* (*add_plugin_dir)(const char* path);
  // Loads every plugin that can be found and reports on each.
  TpError* (*list_plugins)(void (*visit)(void* state, const TpPluginInfo* info),
                           void* state);

  // ----- Devices.

  // Opens a spec such as "cpu", "tpu:3" or "parallel(cpu, cpu(threads=1))".
  // Null opens the default device: TENSORPLUG_DEVICE, or else "cpu".
  TpError* (*open)(const char* spec, TpDevice** device);
  void (*device_retain)(TpDevice* device);
  // Undoes one `open` or `device_retain`. The device is torn down once it is
  // closed as often and its last tensor is gone.
  void (*close)(TpDevice* device);
  // Waits for the work behind `tensor`, or for all the work of `device` if
  // `tensor` is null, and returns any failure of that work.
  TpError* (*wait)(const TpContext* context, TpDevice* device,
                   const TpTensor* tensor);
  TpError* (*memory)(TpDevice* device, TpMemory* memory);

  // ----- Dtypes.

  // "float32", say; null for a dtype that tensors cannot have.
  const char* (*dtype_name)(DLDataType dtype);
  // The dtypes that tensors can have, in turn; false past the last.
  bool (*dtype_at)(size_t index, DLDataType* dtype);
  TpError* (*promote)(DLDataType a, DLDataType b, DLDataType* result);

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

  const TpOp* (*find_op)(const char* name);  // Null if there is none.
  const TpOp* (*op_at)(size_t index);        // Null past the last.
  const TpSample* (*op_sample)(const TpOp* op, size_t index);  // Likewise.
  TpError* (*register_op)(const TpOpRow* row, const TpOp** op);
  // Checks and promotes the inputs, then tries the device's kernel, the op's
  // decomposition if all of it stays on the device, and last the CPU, copying
  // there and back. That fallback is counted, and the context can forbid it.
  TpError* (*run)(const TpContext* context, const TpCall* call);
  // Reports the fallbacks since the process began.
  TpError* (*list_fallbacks)(void (*visit)(void* state, const char* op,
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

  // ----- DLPack.

  // Opens the device on which memory of `where` would be imported: the CPU for
  // host memory, and otherwise the open device that reports `where`. kDLExtDev
  // is refused, since it could be any plugin's.
  TpError* (*open_dlpack)(DLDevice where, TpDevice** device);
  // Takes `managed` over. A null `device` is as open_dlpack chooses.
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
} TpRuntime;

// The library's only symbol. Null if it cannot serve `abi_version`.
TP_EXPORT const TpRuntime* tp_runtime(uint32_t abi_version);

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // TENSORPLUG_RUNTIME_H_
