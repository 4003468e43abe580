// Timing a call for the profiles that run.
//
// Calls nest: a decomposition contains its parts, and a fallback contains its
// copies and the CPU's kernel. The timeline shows them all. The totals list a
// call only if its time is not already counted in another call on the same
// device, so that a device's times add up.

#pragma once

#include <absl/functional/function_ref.h>

#include <span>

#include "core/base/context.h"
#include "core/base/dry_run.h"
#include "core/device/device.h"
#include "core/profile/profile.h"

namespace tensorplug {

// Describes the call that is measured. All that it points to must stay valid
// until the call returns.
struct Activity {
  RanAs how;
  const char* name;
  Device* device;
  std::span<const TpTensor* const> inputs;
  // What a hook fills or writes to, and may still be at work on after it
  // returns.
  std::span<const TpTensor* const> results;
  // Shown in place of the inputs' types: the text, or if there are no inputs,
  // the type of the first result.
  const char* shapes = nullptr;
  DLDataType result_dtype{};
  Ints result_shape;
  int64_t moved = 0;  // The bytes of a copy.
  const TpProgram* program = nullptr;
  // Of a decomposition or a fallback: the kernel that would replace it, and any
  // primitives that would together.
  MissingKernel kernel{};
  MissingKernels primitives;
};

using MeasuredBody = absl::FunctionRef<Status(const Context&)>;
Status MeasureWhileProfiling(const Context& context,
                             absl::FunctionRef<Activity()> describe,
                             MeasuredBody body);

// Returns `body(context)`. While no profile runs, this adds the cost of one
// atomic load. While one runs, it calls `describe`, and gives `body` a context
// in which `profiled` is set.
template <typename Describe, typename Body>
Status Measure(const Context& context, const Describe& describe,
               const Body& body) {
  if (may_be_profiling.load(std::memory_order_relaxed)) [[unlikely]] {
    return MeasureWhileProfiling(context, describe, body);
  }
  return body(context);
}

// As TpRuntime.profile_add.
void AddTiming(const TpTiming& timing);

// Has every device report the timings that it owes. If memory runs out, they
// stay owed, so that a profile can always be stopped.
void CollectTimings() noexcept;

}  // namespace tensorplug
