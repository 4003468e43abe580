// A piece of a program, as the compile hook reads it.
// Include runtime.h or plugin.h rather than this file.

#ifndef TENSORPLUG_PROGRAM_H_
#define TENSORPLUG_PROGRAM_H_

#include "tensorplug/types.h"

#ifdef __cplusplus
extern "C" {
#endif

// In place of the index of a value.
#define TP_NO_VALUE (-1)

// An argument, a literal, or the result of a node. Only a composite device
// meets unknown dimensions.
typedef struct TpValue {
  size_t struct_size;
  DLDataType dtype;
  TpInts shape;
  // Of an argument that is this very tensor, with the same elements, at every
  // run. Unlike other arguments it may be any view. Otherwise null.
  const TpTensor* constant;
  // Of a literal, which has rank 0: its element. Otherwise null.
  const void* literal;
} TpValue;

// A pure op on earlier values, checked and canonical as for a kernel.
typedef struct TpNode {
  size_t struct_size;
  const TpOp* op;
  const int32_t* inputs;  // TP_NO_VALUE where one is absent.
  size_t num_inputs;
  const TpAttr* attrs;
  size_t num_attrs;
  int32_t result;  // The first of op->num_results consecutive values.
  // What the user called and where, as in "take at model.py:12". An error that
  // this node causes starts with it and a colon.
  const char* origin;
} TpNode;

// A pure function in SSA form. It names no device.
typedef struct TpProgram {
  size_t struct_size;
  const TpValue* const* values;  // The arguments come first.
  size_t num_values;
  size_t num_args;
  const TpNode* const* nodes;  // Each comes after those that it reads.
  size_t num_nodes;
  const int32_t* results;  // Distinct results of nodes.
  size_t num_results;
  // For each result, TP_NO_VALUE or the argument that it replaces, which has
  // its dtype and shape. At every run that argument is donated.
  const int32_t* replaces;
} TpProgram;

// What the compile hook gives back.
typedef struct TpExecutable {
  size_t struct_size;
  // A kernel (see TpKernel) whose call has no op and no attributes, the
  // arguments as its inputs, and a slot for each result. Arguments are dense,
  // but may have an offset. No two results share memory on a strided device.
  // `donated` is 0: TpProgram.replaces says instead what may be overwritten. A
  // run that fails after it did overwrite something returns TP_DATA_LOSS.
  // TP_DEADLINE_EXCEEDED and TP_CANCELLED say that too, as the work may go on,
  // unless the device has TP_DEVICE_ATOMIC_RUNS.
  // Rules 10.2, 10.3, 10.4 and 10.5.
  TpError* (*run)(void* state, const TpContext* context, const TpCall* call);
  void* state;
  // Optional. Writes the device's own form of the program, for people.
  // Rule 10.6.
  TpError* (*text)(void* state, const TpContext* context, TpSink sink);
  // Optional. Called last, and before the device closes.
  // Rule 3.2.
  void (*release)(void* state);
  // Optional, and since 1.1. Only for a function that uses a device that
  // shards, whose `text` depends on how the arguments are split. It is called
  // as `run` is, but it computes and overwrites nothing: it only prepares what
  // `text` shows, and may block. The payloads that it leaves in the slots need
  // hold no values. They are only given to other calls of `plan`, and
  // deallocated.
  // Rule 10.6.
  TpError* (*plan)(void* state, const TpContext* context, const TpCall* call);
} TpExecutable;

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // TENSORPLUG_PROGRAM_H_
