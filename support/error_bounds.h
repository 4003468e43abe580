// How far rounding can take an honest kernel from the exact result, before
// that is rounded to its dtype.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "support/host_math.h"

namespace tp::support {

inline bool Has(const TpOp& op, uint32_t trait) {
  return (op.traits & trait) != 0;
}

// Whether it is ours. Another op's tolerance is in its own dtype's epsilon.
bool IsBuiltIn(const TpOp& op);

bool HasOperands(const TpOp& op);
// In epsilons.
int ToleranceOf(const TpOp& op, DLDataType operands);

// What a device is taken to compute with, for one result of one call.
struct Arithmetic {
  Arithmetic(const TpOp& op, DLDataType operands, DLDataType result,
             uint32_t flags);

  FloatLimits limits;  // Of the dtype that it accumulates in.
  // The op's own error, relative to a scale. 0 asks for correct rounding.
  double tolerance;
  // The relative error of each factor of a matrix product.
  double factor_error = 0;
  // The same for factors that the op computes, such as attention's weights.
  // Matrix units take those in the dtype of the operands.
  double weight_error = 0;
};

// A call on the reference, with its floats in the widest precision.
struct WideCall {
  const Device& device;
  const TpOp& op;
  std::vector<Tensor> inputs;
  std::vector<TpAttr> attrs;
};

// Without what the op leaves open, such as the signs of eigenvectors.
Tensor Comparable(const TpOp& op, const Tensor& result);

// The bound for each element of `exact`, which is the comparable form of result
// `i`, in float64. Where it is not finite, any value may come out. Unless
// `whole`, it may leave out the parts that take longest to compute.
Tensor ErrorBound(const WideCall& call, size_t i, const Tensor& exact,
                  const Arithmetic& arithmetic, bool whole);

}  // namespace tp::support
