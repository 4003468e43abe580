// Attention as one kernel of cuDNN, which never stores the scores. XLA's CUDA
// library offers it as a custom call.

#pragma once

#include "plugins/tpu/lowering/stablehlo.h"

namespace tp::tpu {

// Attention with no mask or bias. The operands are (..., heads, tokens, width),
// and `k` and `v` may have fewer heads.
struct CudnnAttention {
  // Whether cuDNN takes these operands, and they are large enough to gain.
  bool Fits() const;
  // The result, and the cotangents of q, k and v. They have one axis before the
  // heads.
  Value Result() const;
  Values Cotangents(const Value& cotangent) const;

  Value q, k, v;
  double scale;
  bool causal;  // The first query sees only the first key.
};

bool CallsCudnn(const Module& module);

}  // namespace tp::tpu
