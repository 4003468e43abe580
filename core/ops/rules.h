// The rules that several families of ops share.

#ifndef TENSORPLUG_CORE_OPS_RULES_H_
#define TENSORPLUG_CORE_OPS_RULES_H_

#include "core/ops/op.h"

namespace tensorplug {

// Promoted, with bool and integers then widened to the smallest float that
// NumPy would compute a function of them in.
Status Floating(Call& call);
// Promoted, with bool and integers then made the device's default float.
Status Fractional(Call& call);
// The operands are promoted and the result is bool.
Status Predicate(Call& call);
// The operands and the result are bool.
Status Logical(Call& call);
// The operands and the result have the dtype of input 0.
Status LikeFirst(Call& call);

// The result has the shape of input 0.
Status SameShape(Call& call);

// Makes attribute `i` an axis of `rank`, counted from the start.
Status CanonicalAxis(Call& call, size_t i, int64_t rank);
// Makes attribute `i` a sorted list of such axes; None stands for all.
Status CanonicalAxes(Call& call, size_t i, int64_t rank);

Status CheckRankAtLeast(const Tensor& x, int32_t rank);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_RULES_H_
