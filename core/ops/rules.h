// The rules that several families of ops share.

#ifndef TENSORPLUG_CORE_OPS_RULES_H_
#define TENSORPLUG_CORE_OPS_RULES_H_

#include "core/ops/op.h"

namespace tensorplug {

// Sets of dtypes that take in the complex ones.
inline constexpr auto kInexact = static_cast<Category>(kFloats | kComplexes);
inline constexpr auto kNumeric = static_cast<Category>(kNumbers | kComplexes);
inline constexpr auto kComputed = static_cast<Category>(kOrdered | kComplexes);

// The dtype of each part of a complex dtype, and any other as it is.
constexpr DLDataType RealDtype(DLDataType dtype) {
  if (CategoryOf(dtype) != kComplexes) return dtype;
  return dtype == kComplex64 ? kFloat32 : kFloat64;
}

// Promoted, with bool and integers then widened to the smallest float that
// NumPy would compute a function of them in.
Status Floating(Call& call);
// Promoted, with bool and integers then made the device's default float.
Status Fractional(Call& call);
// The operands are promoted and the result is bool.
Status Predicate(Call& call);
// Likewise, in a dtype that holds both of two integers exactly: a wider one for
// a scalar that is out of range, and int128 for int64 beside uint64.
Status Comparison(Call& call);
// The operands and the result are bool.
Status Logical(Call& call);
// The operands and the result have the dtype of input 0.
Status LikeFirst(Call& call);
// The dtype in attribute 1, or else 64 bits for bool and integers.
Status Accumulator(Call& call);

template <Rule Operands>
Status WithRealResult(Call& call) {
  TP_RETURN_IF_ERROR(Operands(call));
  call.dtype = RealDtype(call.dtype);
  return OkStatus();
}

template <Rule Operands>
Status WithIndexResult(Call& call) {
  TP_RETURN_IF_ERROR(Operands(call));
  call.dtype = kInt64;
  return OkStatus();
}

// The result has the shape of input 0.
Status SameShape(Call& call);

// Makes attribute `i` an axis of `rank`, counted from the start.
Status CanonicalAxis(Call& call, size_t i, int64_t rank);
// Makes attribute `i` a sorted list of such axes; None stands for all.
Status CanonicalAxes(Call& call, size_t i, int64_t rank);

Status CheckRankAtLeast(const Tensor& x, int32_t rank);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_RULES_H_
