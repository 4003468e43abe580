// Lets a product add a bias and a residual while its sums are in registers.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_ADDENDS_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_ADDENDS_H_

#include "plugins/cpu/compile/graph.h"

namespace tp::cpu {

// Where an `add` is all that reads a product, the product takes its place, and
// takes its other operand as a further input: a matrix of dense rows.
Graph AbsorbAddends(Graph graph);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_ADDENDS_H_
