// The rules that several families of ops share.

#pragma once

#include <initializer_list>

#include "core/ops/axes.h"
#include "core/ops/call.h"

namespace tensorplug {

// Promoted, with bool and integers then widened to the smallest float that
// NumPy would compute a function of them in.
Status Floating(Call& call);
// Promoted, with bool and integers then made the device's default float.
Status Fractional(Call& call);
// The operands are promoted and the result is bool.
Status Predicate(Call& call);
// Likewise, but in a wider dtype for a scalar that is out of range, and in
// int128 for int64 beside uint64.
Status Comparison(Call& call);
// The operands and the result are bool.
Status Logical(Call& call);
// The operands and the result have the dtype of input 0.
Status LikeFirst(Call& call);
// The dtype in attribute 1, or else 64 bits for bool and integers.
Status Accumulator(Call& call);

// The dtype in attribute `i`, where None means `otherwise`.
Status DtypeOr(Call& call, size_t i, DLDataType otherwise);

template <size_t I>
Status DtypeOrFloat(Call& call) {
  return DtypeOr(call, I, call.device->default_float());
}

template <Rule Operands>
Status WithRealResult(Call& call) {
  TP_RETURN_IF_ERROR(Operands(call));
  call.dtype() = RealDtype(call.dtype());
  return OkStatus();
}

template <Rule Operands>
Status WithIndexResult(Call& call) {
  TP_RETURN_IF_ERROR(Operands(call));
  call.dtype() = kInt64;
  return OkStatus();
}

// The result has the shape of input 0.
Status SameShape(Call& call);
// Likewise, and attribute 0 is one of its axes.
Status SameShapeAlongAxis(Call& call);
// The result has the shape in attribute 0.
Status GivenShape(Call& call);

// Makes attribute `i` an axis of `rank`, counted from the start.
Status CanonicalAxis(Call& call, size_t i, int64_t rank);
// Likewise an axis of input 0, which may be None if that has only one.
Status CanonicalAxisOrOnly(Call& call, size_t i);
// Makes attribute `i` a sorted list of such axes; None stands for all.
Status CanonicalAxes(Call& call, size_t i, int64_t rank);
// Makes attribute `i` one of `choices`, whatever its letter case and spaces.
Status CanonicalChoice(Call& call, size_t i,
                       std::initializer_list<const char*> choices);

Status CheckRankAtLeast(const Tensor& x, int32_t rank);
// Refuses an input `i` that has any axis.
Status CheckScalar(const Call& call, size_t i);

// Counts a level of a mesh from the outside.
Status CanonicalLevel(TpAttr& level, int depth);

}  // namespace tensorplug
