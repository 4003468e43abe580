// Lets a product add a bias and a residual while its sums are in registers.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_ADDENDS_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_ADDENDS_H_

#include "plugins/cpu/compile/graph.h"

namespace tp::cpu {

// Merges each `add` that is the only reader of a matmul into that product. The
// add's other operand, a matrix of dense rows, becomes a further input of it.
Graph AbsorbAddends(Graph graph);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_ADDENDS_H_
