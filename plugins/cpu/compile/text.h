// A plan as people read it.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_TEXT_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_TEXT_H_

#include <span>
#include <string>

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/compile/weights.h"

namespace tp::cpu {

std::string Describe(const Plan& plan, const Weights& weights);

// Writes as many of the names of a step's ops as fit, each once: "matmul, add".
// It allocates nothing, since a run's last steps must not fail.
void NameOps(const Plan& plan, const Group& step, std::span<char> text);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_TEXT_H_
