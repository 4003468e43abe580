// What a device implements.
//
// A plugin is a shared object that exports tp_plugin_entry and links to nothing
// of ours. With the three required hooks it runs every op; each further hook
// makes it faster. types.h has the rules for errors and ownership, and:
//
// Threads  Hooks run on any thread, one at a time unless the device is
//          TP_DEVICE_THREAD_SAFE. They may call the runtime.
// Time     Work happens in the order submitted. A hook may return before its
//          work is done, unless it says otherwise below; the device then keeps
//          the payloads involved alive until it is. A late failure is reported
//          by whatever reads or waits for a result that depends on it, and the
//          device stays usable.
// Slots    A hook that makes a tensor gets a slot: a dense TpTensor with its
//          dtype and shape filled in. The hook sets `payload`, which may stay
//          null if there are no elements. The runtime deallocates a payload
//          that is left in a slot when the hook fails.
// Rules    docs/abi.md numbers what `tensorplug check` tests, and the comments
//          below cite it. Every hook is held to rules 1.4, 2.1, 2.2, 2.3, 3.2,
//          3.3 and 9.4, and to 7.4 and 7.5 as far as the device's flags go.

#ifndef TENSORPLUG_PLUGIN_H_
#define TENSORPLUG_PLUGIN_H_

#include "tensorplug/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

// Computes one op: fills the slots in call->results and sets any dimension that
// is TP_UNKNOWN_DIM there, or returns TP_DECLINED before doing anything.
//
// The call has passed the op's checks. Every input is on this device, absent
// ones are null, and all attributes are present, in the canonical form that
// docs/ops.md gives. Inputs are not yet broadcast.
//
// A result may be given the payload of an input, which is then deallocated once
// for both: always if that input is donated, and on a device that is not
// strided also if the bytes are the same, as for `reshape`.
//
// Rules 5.1, 5.2, 5.3, 5.4, 5.5, 5.6, 5.7, 5.8, 6.1, 6.2, 7.1, 9.2 and 9.3.
typedef TpError* (*TpKernel)(void* state, const TpContext* context,
                             const TpCall* call);

typedef struct TpHooks {
  size_t struct_size;

  // Required. Fills the slot with a copy of `host`: dense row-major bytes of
  // any alignment, null if there are none. Is done with `host` on return.
  // Rules 4.1 and 4.2.
  TpError* (*copy_to_device)(void* state, const TpContext* context,
                             const void* host, TpTensor* result);

  // Required. Writes the tensor to `host` as dense row-major bytes, blocking
  // until they are there.
  // Rules 4.1, 4.3, 4.8, 6.1, 7.1 and 7.3.
  TpError* (*copy_from_device)(void* state, const TpContext* context,
                               const TpTensor* tensor, void* host);

  // Required. Called once for each payload that is not null, after the last
  // tensor over it is gone. Must not wait for queued work.
  // Rules 3.1 and 7.2.
  void (*deallocate)(void* state, void* payload);

  // Writes the tensor's values and any detail of the device, for people; the
  // runtime adds shape, dtype and device. May block.
  // Default: TpRuntime.print with TP_PRINT_VALUES.
  // Rule 4.5.
  TpError* (*summarize)(void* state, const TpContext* context,
                        const TpTensor* tensor, TpSink sink);

  // Sets `kernel` for an op, or leaves it null or declines if there is none.
  // `operands` is the dtype of its operands (of its result if it has none) and
  // `result` that of its first result. `kernel_state` starts as `state`;
  // whatever is stored there is the kernel's first argument, and the device
  // frees it on closing. The answer is cached. An error is not, and fails the
  // call that asked. Must not block.
  // Default: every op decomposes or falls back.
  // Rule 5.1.
  TpError* (*find_kernel)(void* state, const TpOp* op, DLDataType operands,
                          DLDataType result, TpKernel* kernel,
                          void** kernel_state);

  // Blocks until the work behind `tensor` is done, or all work if it is null.
  // Default: hooks finish their work before they return.
  // Rules 7.1 and 7.3.
  TpError* (*wait)(void* state, const TpContext* context,
                   const TpTensor* tensor);

  // Fills the slot with a copy of `source`, which is on any other device, or
  // declines. Retains `source` if it returns early.
  // Default: the copy is staged through the host.
  // Rule 4.4.
  TpError* (*copy_from_peer)(void* state, const TpContext* context,
                             const TpTensor* source, TpTensor* result);

  // Fills the slot with a payload whose origin is the element 0 of `managed`,
  // without copying. The runtime has checked the struct, that this device can
  // address it and, unless the device is strided, that it is dense; the slot
  // has its strides. The hook owns `managed` even if it fails or declines, and
  // calls its deleter, which is never null, once no queued work uses it.
  // Default: only host memory can be imported, as a copy.
  // Rules 8.2 and 8.3.
  TpError* (*import_dlpack)(void* state, const TpContext* context,
                            DLManagedTensorVersioned* managed,
                            TpTensor* result);

  // Sets `data` and `byte_offset` of `result` to the tensor's element 0, with
  // the offset folded in where `data` is a pointer, and makes the consumer's
  // `stream` (see TpExport) wait for the tensor; with no streams, it blocks.
  // The runtime keeps the payload alive for the consumer.
  // Default: the tensor can only be exported as a copy on the CPU.
  // Rule 8.1.
  TpError* (*export_dlpack)(void* state, const TpContext* context,
                            const TpTensor* tensor, intptr_t stream,
                            DLTensor* result);

  // Fills the slot with the tuple of `parts`: one on each component, all of one
  // dtype and rank, and out of reach of anyone else's writes. Retains them.
  // Default, with `unpack`: the device is not composite.
  // Rule 9.1.
  TpError* (*pack)(void* state, const TpContext* context,
                   const TpTensor* const* parts, TpTensor* result);

  // Stores a new reference to each component's part. The runtime guards them
  // against writes. Must not block.
  // Rule 9.1.
  TpError* (*unpack)(void* state, const TpContext* context,
                     const TpTensor* tensor, TpTensor** parts);

  // Says whether `compile` takes this op: null if so, and otherwise
  // TP_DECLINED with the reason, which users are shown. The call is as for a
  // kernel, but only the dtypes and shapes of its tensors may be read. Must not
  // block.
  // Default, with `compile`: programs run op by op.
  // Rule 10.1.
  TpError* (*supports)(void* state, const TpCall* call);

  // Compiles a program of ops that `supports` took, or declines. `program` and
  // its constants stay valid until the executable is released, and the
  // executable may run on several threads at once if the device's hooks may.
  // An op that has no kernel runs as a program of its own, which is cached.
  // Rules 10.1 and 10.2.
  TpError* (*compile)(void* state, const TpContext* context,
                      const TpProgram* program, TpExecutable* result);

  // Runs a collective over distinct devices of this plugin, or declines. The op
  // is all_reduce; with TP_DEVICE_ALL_COLLECTIVES it may also be all_gather,
  // reduce_scatter, all_to_all or broadcast_from, and the hook declines any op
  // that it does not know. Input and slot `i` are on the `i`th device, and
  // `state` is the first one's. The inputs have one shape, and so have the
  // slots: an axis is only split evenly. Only all_reduce may get empty inputs.
  // Only asked of thread-safe devices. May block.
  // Default: the composite device does it with copies.
  // Rule 9.5.
  TpError* (*collective)(void* state, const TpContext* context,
                         const TpCall* call);

  // Sets the figures that it knows. Must not block.
  // Default: all are unknown.
  // Rule 3.4.
  TpError* (*memory)(void* state, TpMemory* memory);

  // Finishes queued work and frees `state`. Called last, once the device was
  // released and its payloads were deallocated; never at process exit.
  // Default: nothing.
  // Rule 1.5.
  void (*close)(void* state);

  // Since 1.1, for a device that is not strided. With these two, reading or
  // writing a few elements does not move the whole tensor through the host.
  // `offset` and `size` count bytes of the tensor's dense row-major form. They
  // cover whole elements, at least one.

  // As copy_from_device, for a part of the tensor. Blocks until the bytes are
  // there.
  // Default: the whole tensor is copied.
  // Rule 4.6.
  TpError* (*read_range)(void* state, const TpContext* context,
                         const TpTensor* tensor, size_t offset, size_t size,
                         void* host);

  // Overwrites a part of a tensor that nothing else holds, after all queued
  // work that uses it. Is done with `host` on return, and changes nothing if
  // it fails or declines. May block.
  // Default: a write makes a new tensor.
  // Rule 4.7.
  TpError* (*write_range)(void* state, const TpContext* context,
                          const TpTensor* tensor, size_t offset, size_t size,
                          const void* host);

  // Since 1.1, for a composite device that spans processes. With these two, a
  // failure in one process cannot pair the collectives of different steps.

  // Calls `body` once on this thread, as every other process does, and fails in
  // all of them if it fails in any. `body` is a call of a function, up to its
  // first write to a variable. The hook returns or frees the error of `body`.
  // May block.
  // Default: only `body` is called.
  // Rule 9.3.
  TpError* (*run_together)(void* state, const TpContext* context,
                           TpError* (*body)(void* argument), void* argument);

  // Is told that a hook of this device failed, or that a call on it was
  // refused, so that this process may skip collectives that the others make.
  // One failure may be reported twice. May run beside any other hook, even if
  // the device is not thread-safe. Must not block or keep `message`.
  // Default: nothing.
  // Rule 9.3.
  void (*note_failure)(void* state, const char* message);

  // Since 1.1, for an asynchronous device. Blocks until the calls that had a
  // TpContext.profiled are done, and gives their times to
  // TpRuntime.profile_add. Their failures are left for a read or a wait to
  // report. Called before a copy or a wait, after every 256 calls, and when a
  // profile is written. An error is dropped, and those calls have no timings.
  // Default: a profile waits for the result of each call, and times that.
  // Rule 7.6.
  TpError* (*report_timings)(void* state, const TpContext* context);

  // Since 1.1, for a device that shows whole tensors, and splits them over its
  // one component, a composite device that is called its mesh. Such a device
  // has no `pack`. Its `unpack` gives a tensor's pieces, as one tensor on the
  // mesh.
  //
  // Fills the slot with a copy of `source`, split along `axis` on one level of
  // the mesh, or on all if `level` is -1. Level 0 is the outermost. `source` is
  // on any device. If it is on the mesh and its parts differ, they are the
  // pieces of the result, and the hook sets the slot's unknown dimensions.
  // Retains `source` if it returns early. May block, and does not decline.
  // Default: TpRuntime.shard splits over the components of a composite device,
  // and is a transfer to any other.
  // Rule 9.6.
  TpError* (*shard)(void* state, const TpContext* context,
                    const TpTensor* source, int64_t axis, int64_t level,
                    TpTensor* result);
} TpHooks;

typedef struct TpPlugin {
  size_t struct_size;
  // The oldest runtime that the plugin works with; usually TP_ABI_VERSION.
  // Keeps its place in every major version.
  uint32_t abi_version;
  // Lower-case letters, digits and underscores, starting with a letter.
  const char* kind;
  const TpHooks* hooks;  // May be null if `open` sets TpDevice.hooks.
  uint32_t flags;        // TP_DEVICE_*.

  // What a spec may hold; the runtime refuses anything else.
  const char* const* options;  // Lower-case names, then null. May be null.
  // Set if options can name devices that count_devices does not know of. For a
  // spec with options that hook is then skipped, and `open` checks the ordinal.
  bool options_add_devices;
  size_t min_components;
  size_t max_components;

  // Counts the devices, or says why there are none. May block.
  // Default: `num_devices`.
  TpError* (*count_devices)(int32_t* count);

  // Starts a device and sets the last fields of `device`, which stays valid
  // until TpHooks.close. May block, and may open other devices. No two calls of
  // this hook and count_devices run at once.
  // Default: a device with null state.
  // Rules 1.5 and 1.6.
  TpError* (*open)(TpDevice* device);

  // A count of devices that is known beforehand; 0 means 1. Since 1.1.
  size_t num_devices;
} TpPlugin;

// The plugin's only symbol, called once. Keeps `runtime`, and stores a pointer
// to a table that lives as long as the process. Uses no more of `runtime` than
// its first three fields until it has looked at its abi_version.
// Rules 1.1, 1.2, 1.3 and 1.4.
TP_EXPORT TpError* tp_plugin_entry(const TpRuntime* runtime,
                                   const TpPlugin** plugin);

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // TENSORPLUG_PLUGIN_H_
