// Ops that run along an axis, in which each result depends on its neighbours.

#ifndef TENSORPLUG_CORE_OPS_SEQUENCE_H_
#define TENSORPLUG_CORE_OPS_SEQUENCE_H_

#include <cstdint>
#include <limits>

#include "core/ops/expr.h"

namespace tensorplug {

// x[start:stop] along one axis.
Expr Between(const Scope& s, const Expr& x, int64_t axis, int64_t start,
             int64_t stop = std::numeric_limits<int64_t>::max());

// For each element, the product of the others along `axis`. It divides by
// nothing, so it holds where some are zero.
Expr ProductOfOthers(const Scope& s, const Expr& x, int64_t axis);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_SEQUENCE_H_
