// Turns the ops of a program into the nodes of a Graph.
#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_LOWERING_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_LOWERING_H_

#include "plugins/cpu/compile/graph.h"
#include "plugins/cpu/simd/loops.h"
#include "tensorplug/plugin.h"

namespace tp::cpu {

// Whether Lower takes this op. The runtime decomposes one that it does not.
bool CanLower(const Loops& loops, const TpCall& call);

// The graph refers to `program`.
Graph Lower(const Loops& loops, const TpProgram& program);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_LOWERING_H_
