#pragma once

#include "core/ops/expr.h"

namespace tensorplug {

// The value that a call of `assign_at` gives its input 0.
Expr PutAt(const Scope& s);

// `shape` with its `count` axes from `axis` on made into one.
Dims MergedShape(Ints shape, int64_t axis, int64_t count);

}  // namespace tensorplug
