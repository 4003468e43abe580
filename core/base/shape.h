// Arithmetic on shapes, whose dimensions may be TP_UNKNOWN_DIM.

#ifndef TENSORPLUG_CORE_BASE_SHAPE_H_
#define TENSORPLUG_CORE_BASE_SHAPE_H_

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <string>

#include "core/base/status.h"
#include "tensorplug/handles.hpp"

namespace tensorplug {

using Dims = absl::InlinedVector<int64_t, 6>;
using tp::Ints;
using tp::IntsOf;
using tp::ShapeOf;

inline Dims ToDims(Ints ints) { return {ints.begin(), ints.end()}; }

// As Python prints a tuple; an unknown dimension is None.
std::string ShapeText(Ints shape);
// Likewise, for what a caller gave, in which -1 is just a number.
std::string TupleText(Ints values);

bool IsKnown(Ints shape);

// Whether two dimensions may be the same.
inline bool Compatible(int64_t a, int64_t b) {
  return a == b || a == TP_UNKNOWN_DIM || b == TP_UNKNOWN_DIM;
}

// Refuses a caller's shape that has a negative dimension.
Status CheckDims(Ints shape);

// Refuses more than TP_MAX_RANK axes, and byte counts past int64.
Status CheckSize(Ints shape, DLDataType dtype);

// Widens `shape` so that `other` broadcasts to it.
Status BroadcastWith(Dims& shape, Ints other);
Status CheckBroadcastsTo(Ints shape, Ints target);

// Counts a negative axis from the end.
StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank);
// Likewise, keeping the order and refusing repeats.
StatusOr<Dims> NormalizeAxes(Ints axes, int64_t rank);

// 0, 1, ..., rank - 1.
Dims AllAxes(int64_t rank);
bool Contains(Ints axes, int64_t axis);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_BASE_SHAPE_H_
