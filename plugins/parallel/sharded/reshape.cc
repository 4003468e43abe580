// Reshapes and broadcasts. A member keeps its elements in their order, so a
// split needs no communication if some axis of the new shape can express it.

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "plugins/parallel/sharded/ops.h"
#include "plugins/parallel/sharded/relayout.h"

namespace tp::sharded {
namespace {

int64_t StrideOf(Ints shape, int64_t axis) {
  return CountOf(shape.subspan(axis + 1));
}

// The split in terms of `shape`, or nothing if no axis suits it. Its cuts are
// first moved, to multiples of `unit` elements, if they would cross that axis.
std::optional<Split> InShape(const Mesh& mesh, Split& split, Ints old,
                             Ints shape, int64_t unit) {
  const int64_t old_stride = StrideOf(old, split.axis);
  const int64_t period = split.period() * old_stride;
  const int64_t blocks = CountOf(old) / period;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t before = CountOf(shape.first(axis));
    const int64_t stride = StrideOf(shape, axis);
    if (blocks % before != 0 || period % stride != 0 ||
        (period == stride) != (split.period() == 1) ||
        (period == stride && shape[axis] != 1)) {
      continue;
    }
    const auto fits = [&](int64_t cut) {
      return cut * old_stride % stride == 0;
    };
    if (!std::ranges::all_of(split.cuts, fits)) {
      unit = std::lcm(unit, std::lcm(stride, old_stride));
      if (unit == period) return std::nullopt;
      split.cuts = mesh.EvenCuts(split.levels, period / unit);
      for (int64_t& cut : split.cuts) cut *= unit / old_stride;
    }
    Split moved = {split.levels, axis, blocks / before, split.cuts};
    for (int64_t& cut : moved.cuts) cut = cut * old_stride / stride;
    return moved;
  }
  return std::nullopt;
}

}  // namespace

Value Reshape(const Steps& steps, const Call& call) {
  Value x = Current(call.input(0));
  const Ints shape = call.shape();
  if (CountOf(shape) == 0) return steps.Replicated(x.dtype, shape, nullptr);
  if (x.repeats != 0 && x.splits.empty() && !x.sum &&
      CountOf(x.StoredShape()) == 1) {
    return Constant(steps, steps.Run("reshape", {x.part}, {Ints()}), shape);
  }
  Splits before;
  Splits after;
  // From the last split on, as each may cut only between the next one's blocks.
  int64_t unit = 1;
  for (auto split = x.splits.rbegin(); split != x.splits.rend(); ++split) {
    Split own = *split;
    const std::optional<Split> moved =
        InShape(steps.mesh, own, x.shape, shape, unit);
    if (!moved || (!after.empty() && after[0].axis == moved->axis &&
                   after[0].blocks == moved->blocks)) {
      // Dropping a split axis of length 1, as x[0] does, needs no better rule.
      if (own.period() > 1) steps.NoteGather(x);
      continue;
    }
    unit = own.period() * StrideOf(x.shape, own.axis);
    Insert(before, std::move(own));
    Insert(after, *moved);
  }
  x = Moved(steps, std::move(x), before);
  x.shape = ToShape(shape);
  x.splits = after;
  auto view = [after, shape = x.shape](const Steps& on, const Tensor& part) {
    return on.ToLocalShape("reshape", part, after, shape);
  };
  x.part = view(steps, x.part);
  if (x.sum) x.SumAsView(x.sum, std::move(view));
  return shape.empty() ? Summed(steps, std::move(x)) : x;
}

Value Broadcast(const Steps& steps, Value x, Ints shape) {
  const auto added = std::ssize(shape) - std::ssize(x.shape);
  x = Summed(steps, std::move(x));
  if (CountOf(shape) == 0) return steps.Replicated(x.dtype, shape, nullptr);
  Splits kept = x.splits;
  std::erase_if(kept, [&](const Split& split) {
    return x.shape[split.axis] != shape[added + split.axis];
  });
  if (kept != x.splits) x = Moved(steps, std::move(x), kept);
  if (added > 0) {
    Shape leading(added);
    std::iota(leading.begin(), leading.end(), 0);
    x.part = steps.Run("expand_dims", {x.part}, {leading});
    x.shape.insert(x.shape.begin(), added, 1);
    x.repeats = x.repeats == 0 ? 0 : x.repeats << added;
    for (Split& split : x.splits) split.axis += added;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (x.shape[axis] != shape[axis]) x.repeats |= uint64_t{1} << axis;
  }
  x.shape = ToShape(shape);
  return x;
}

Value BroadcastTo(const Steps& steps, const Call& call) {
  return Broadcast(steps, call.input(0), call.shape());
}

}  // namespace tp::sharded
