#include "plugins/tpu/client/growth.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <string>

namespace tp::tpu {
namespace {

// Shorter axes are more often a count of heads or channels than of tokens.
constexpr int64_t kShortestGrowing = 6;
constexpr int64_t kLargestStep = 8;

}  // namespace

// Returns whether `length` counts as growing. It does if it is the third of a
// run that rises in even steps. A model's next text starts short again, so from
// then on every length below `reached` counts too.
bool Growth::History::Note(int64_t length) {
  const auto seen = [&](int64_t other) {
    return other > 0 && std::ranges::count(recent, other) > 0;
  };
  for (int64_t step = 1; step <= kLargestStep; ++step) {
    if (seen(length - step) && seen(length - 2 * step)) {
      reached = std::max(reached, Capacity(length));
    }
  }
  if (!seen(length)) {
    std::shift_right(recent.begin(), recent.end(), 1);
    recent.front() = length;
  }
  return length < reached;
}

AxisSet Growth::Note(std::string_view source, DLDataType dtype, Ints shape) {
  AxisSet growing;
  if (std::ranges::count(shape, 0) > 0) return growing;
  const std::lock_guard lock(mutex_);
  const auto note = [&](const AxisSet& axes, int64_t length) {
    std::string key = fmt::format("{} {} {}", source, dtype.code, dtype.bits);
    for (size_t i = 0; i < shape.size(); ++i) {
      fmt::format_to(std::back_inserter(key), " {}", axes[i] ? -1 : shape[i]);
    }
    if (histories_.Find(key) == nullptr) {
      histories_.Insert(key, std::make_unique<History>());
    }
    if ((*histories_.Find(key))->Note(length)) growing |= axes;
  };
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < kShortestGrowing) continue;
    note(AxisSet().set(axis), shape[axis]);
    // Axes of one length may grow together, as those of a square mask do.
    AxisSet equal;
    for (size_t i = 0; i < shape.size(); ++i)
      equal[i] = shape[i] == shape[axis];
    if (equal.count() > 1) note(equal, shape[axis]);
  }
  return growing;
}

}  // namespace tp::tpu
