// A plan as people read it.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_TEXT_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_TEXT_H_

#include <string>

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/compile/weights.h"

namespace tp::cpu {

std::string Describe(const Plan& plan, const Weights& weights);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_TEXT_H_
