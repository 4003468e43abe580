// How ops and copies appear in a profile.

#pragma once

#include <algorithm>

#include "core/execute/execute.h"
#include "core/profile/measure.h"

namespace tensorplug {

// Describes a call of a kernel, an executable or a collective hook.
inline Activity HookActivity(RanAs how, const char* name, const TpCall& call) {
  Activity activity = {.how = how,
                       .name = name,
                       .device = Device::From(call.device),
                       .inputs = {call.inputs, call.num_inputs},
                       .results = {call.results, call.num_results}};
  if (call.num_results > 0) {
    activity.result_dtype = call.results[0]->dtype;
    activity.result_shape = ShapeOf(*call.results[0]);
  }
  if (call.op != nullptr && Op::From(call.op).def.writes) {
    activity.results = activity.inputs.first(1);
  }
  return activity;
}

// Describes a call that runs as a decomposition or a fallback.
inline Activity DetourActivity(RanAs how, const Context& context,
                               const Call& call) {
  return {.how = how,
          .name = call.op->name,
          .device = call.device,
          .inputs = call.inputs,
          .result_dtype = call.dtype(),
          .result_shape = call.shape(),
          .kernel = {call.op, call.operands, call.dtype()},
          .primitives = how == RanAs::kFallback
                            ? KernelsMissingFor(context, call)
                            : MissingKernels()};
}

// A hook that copies to or from a tensor of its device.
struct CopyHook {
  const char* name;
  bool writes;
};

// Measures a copy of `bytes` bytes of the tensor, or by default of all of it.
template <typename Body>
Status MeasureCopy(const Context& context, CopyHook hook,
                   const TpTensor* tensor, const Body& body,
                   int64_t bytes = -1) {
  const auto describe = [&] {
    const int64_t count = std::max<int64_t>(tp_num_elements(tensor), 0);
    return Activity{
        .how = RanAs::kCopy,
        .name = hook.name,
        .device = Device::From(tensor->device),
        .inputs = {&tensor, 1},
        .results = {&tensor, hook.writes ? 1U : 0U},
        .moved = bytes >= 0 ? bytes : count * ItemSize(tensor->dtype)};
  };
  return Measure(context, describe, body);
}

}  // namespace tensorplug
