// The steps that change a part of a buffer in place: `update`, `put` and
// `scatter_add`. Each costs only as much as the elements that it touches.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_WRITES_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_WRITES_H_

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/compile/steps.h"

namespace tp::cpu {

// The step fails only for a bad index, and then before it has written.
Step WriteStep(const Loops& loops, const Plan& plan, const Node& node);

// Puts back the elements that a write to an argument has saved. Cannot fail.
void UndoWrite(const Launch& launch, const Plan& plan, const Node& node,
               Frame frame);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_WRITES_H_
