// The groups of a plan, ready to run.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_STEPS_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_STEPS_H_

#include <cstddef>
#include <cstdint>
#include <functional>

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/device/allocator.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

// An operand as a kernel takes it, with its first element at `data`.
struct BoundOperand {
  BoundOperand(const Operand& x, std::byte* data);
  BoundOperand(const BoundOperand&) = delete;
  BoundOperand& operator=(const BoundOperand&) = delete;

  Block block;
  TpTensor tensor;
};

// Keeps no state between runs, so that they may be concurrent.
using Step = std::function<void(const Launch&, Frame)>;

// The step refers to `plan`. `panels` is kNone, or the place in the frame where
// a product may find its right operand packed.
Step MakeStep(const Loops& loops, const Plan& plan, const Group& group,
              int32_t panels);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_STEPS_H_
