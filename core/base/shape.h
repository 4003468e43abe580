// Arithmetic on shapes, whose dimensions may be TP_UNKNOWN_DIM.

#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <limits>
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

// These add to a dimension and multiply it. The result is unknown if either
// operand is, and is an error if it overflows int64.
Status Lengthen(int64_t& dim, int64_t more);
Status Multiply(int64_t& dim, int64_t times);

// Widens `shape` so that `other` broadcasts to it.
Status BroadcastWith(Dims& shape, Ints other);
Status CheckBroadcastsTo(Ints shape, Ints target);

// Counts a negative axis from the end.
StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank);
// Likewise, keeping the order and refusing repeats.
StatusOr<Dims> NormalizeAxes(Ints axes, int64_t rank);

// 0, 1, ..., rank - 1.
Dims AllAxes(int64_t rank);
// The permutation that undoes `axes`.
Dims InverseOf(Ints axes);
bool Contains(Ints values, int64_t value);
// The number of elements of a known shape that has passed CheckSize.
int64_t CountOf(Ints shape);

// As the stop of a slice: the end of the axis, however long it is.
inline constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

// The attributes with which `slice` and `update` take [first:last] of one axis.
struct AxisRange {
  AxisRange(int64_t axis, int64_t first, int64_t last)
      : start(axis + 1, 0), stop(axis + 1, kEnd), step(axis + 1, 1) {
    start.back() = first;
    stop.back() = last;
  }

  Dims start;
  Dims stop;
  Dims step;
};

}  // namespace tensorplug
