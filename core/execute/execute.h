// Running a call on its device. No trace or tape sees what happens from here
// down, so every context is one without recorders.

#pragma once

#include <map>

#include "core/base/dry_run.h"
#include "core/ops/call.h"
#include "core/ops/table.h"

namespace tensorplug {

// Runs a bound call, and may change its op, inputs and attributes on the way.
// Errors do not name the op or the device.
Status Execute(const Context& context, Call& call);

// The Runner of this layer.
Status BindAndExecute(const Context& context, Call& call);

// Executes a built-in op with one result.
template <OpName Name>
StatusOr<TensorRef> Compute(const Context& context, Device& device,
                            std::initializer_list<const TpTensor*> inputs,
                            std::initializer_list<tp::Attr> attrs = {}) {
  return RunOp(BindAndExecute, context, BuiltIn<Name>(), device, inputs, attrs);
}

Status CheckWritable(const Tensor& target);
// Whether a bound write changes its input, rather than give a new tensor.
bool WritesInPlace(const Call& assign);

// The three ways in which Execute runs a call. ExecuteInternal is for internal
// ops. RunOnDevice declines if the device cannot run the op. FallBack then
// copies the inputs to the CPU, runs the op there, and copies the results back.
Status ExecuteInternal(const Context& context, Call& call);
Status RunOnDevice(const Context& context, Call& call);
Status FallBack(const Context& context, Call& call);

// The steps of FallBack. RunOnHost may leave the results on the CPU.
Status CheckMayFallBack(const Context& context, const Call& call);
Status RunOnHost(const Context& context, Call& call);
void CountFallback(const Call& call);
// As RunOnHost, but it moves only the few elements of input 0 that the op
// touches. Declines for any other op, or if the device lacks the hooks for
// ranges.
Status RunOnRanges(const Context& context, Call& call);

// Whether RunOnDevice would take the call. Reads no payload.
bool StaysOnDevice(const Context& context, const Call& call);

// For a bound call that falls back: the missing primitives that would keep it
// on the device or, if there are none, the op's own kernel. That kernel would
// always be enough too. It reads no payload, and is cached by signature.
MissingKernels KernelsMissingFor(const Context& context, const Call& call);

// The first word of a key in Device::routes, which says what the value is.
enum RouteKey { kProgramKey, kDryRunKey, kFallbackCountKey };

// By op and device name.
using FallbackCounts = std::map<std::pair<std::string, std::string>, int64_t>;
FallbackCounts CountedFallbacks();
// A sink with no `write` restores stderr.
void SetWarningSink(TpSink sink);

}  // namespace tensorplug
