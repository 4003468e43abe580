// Keeps XLA from merging the arithmetic of different ops.
//
// XLA rewrites arithmetic as if it were exact. It turns `log(exp(x))` into `x`,
// a division by a constant into a product, and `abs(x * x)` into `x * x` even
// where that wraps around; and it fuses a product into a sum without rounding
// it. The result is then far from what the same ops give one by one.
//
// No flag turns that off, and an optimization barrier would also stop a GPU or
// a TPU from fusing the ops into one loop. So an op reads `x - zero` in place
// of `x`, where the zero is an argument of the program. That changes no value,
// not even -0, and fuses like any other op, but no rewrite can see through it.

#pragma once

#include <vector>

#include "plugins/tpu/lowering/builder.h"

namespace tp::tpu {

// Call HideInputs for each node of the program, just before lowering it.
class Rounding {
 public:
  explicit Rounding(const TpProgram& program);

  void HideInputs(const TpNode& node, Values& inputs);

 private:
  const TpProgram& program_;
  // By value: whether XLA can see a constant or an elementwise op behind it.
  std::vector<bool> exposed_;
  Values hidden_;  // By value, once an op has needed it.
};

}  // namespace tp::tpu
