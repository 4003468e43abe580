// Computes once what a program computes again for another product or kernel.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_DUPLICATES_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_DUPLICATES_H_

#include "plugins/cpu/compile/graph.h"

namespace tp::cpu {

// If products or kernels that stand close together read equal results of maps
// and folds, makes them all read the first, and drops the nodes that are then
// unread. Those results are in memory anyway. Any other duplicate stays, since
// keeping a value can cost more than computing it again in a fused loop.
Graph MergeDuplicates(Graph graph);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_DUPLICATES_H_
