// Reading and replacing a slice. Each member takes the part of the slice that
// lies in its piece.

#include <algorithm>
#include <limits>
#include <utility>

#include "plugins/parallel/sharded/ops.h"
#include "plugins/parallel/sharded/relayout.h"

namespace tp::sharded {
namespace {

// The canonical bounds of a slice of a tensor.
class Bounds {
 public:
  explicit Bounds(const Call& call)
      : dims_(call.input(0).shape),
        start_(IntsOf(call.call.attrs[0])),
        stop_(IntsOf(call.call.attrs[1])),
        step_(IntsOf(call.call.attrs[2])) {
    for (size_t i = 0; i < dims_.size(); ++i) {
      const int64_t span = step_[i] > 0
                               ? stop_[i] - start_[i]
                               : start_[i] - std::max<int64_t>(stop_[i], -1);
      shape.push_back(span > 0 ? (span - 1) / std::abs(step_[i]) + 1 : 0);
    }
  }

  bool Covers(int64_t axis) const {
    return shape[axis] == dims_[axis] && step_[axis] == 1;
  }

  // Those of `splits` under which each member's share of the slice is a slice.
  Splits Keeps(const Splits& splits) const {
    Splits kept;
    for (auto s = splits.rbegin(); s != splits.rend(); ++s) {
      const int64_t axis = s->axis;
      const bool is_alone = !IsSplitAlong(kept, axis);
      const bool takes_blocks = step_[axis] == 1 &&
                                start_[axis] % s->period() == 0 &&
                                stop_[axis] % s->period() == 0;
      if (takes_blocks || (s->blocks == 1 && step_[axis] > 0 &&
                           (is_alone || shape[axis] > kept[0].period()))) {
        Insert(kept, *s);
      }
    }
    return kept;
  }

  // The splits of the slice, given those that Keeps gave for the tensor.
  Splits Sliced(Splits splits) const {
    for (Split& split : splits) {
      if (split.blocks > 1) {
        split.blocks = shape[split.axis] / split.period();
        continue;
      }
      for (int64_t& cut : split.cuts) cut = CountBefore(split.axis, cut);
    }
    return splits;
  }

  // Runs `op` with each member's own bounds. `result` has the splits and the
  // shape of its result.
  Tensor Run(const Steps& steps, const char* op, const Steps::Borrowed& inputs,
             const Splits& splits, const Value& result) const {
    const Mesh& mesh = steps.mesh;
    return steps.Local(op, inputs, LevelsOf(splits), [&](int64_t member) {
      Steps::Row row = {LocalShape(mesh, result.splits, member, result.shape),
                        ToShape(start_), ToShape(stop_), ToShape(step_)};
      for (const Split& split : splits) {
        const int64_t axis = split.axis;
        if (Covers(axis)) {
          row[2][axis] = std::numeric_limits<int64_t>::max();
          continue;
        }
        int64_t first = start_[axis];
        if (step_[axis] > 1) {
          const int64_t own =
              mesh.Project(member, LevelsOf(splits), split.levels);
          first += CountBefore(axis, split.cuts[own]) * step_[axis];
        }
        row[1][axis] =
            CountHeld(mesh, splits, member, axis, std::min(first, stop_[axis]));
        row[2][axis] = CountHeld(mesh, splits, member, axis, stop_[axis]);
      }
      return row;
    });
  }

  Shape shape;  // Of the slice.

 private:
  // How many indices a rising slice takes below `position`.
  int64_t CountBefore(int64_t axis, int64_t position) const {
    const int64_t span = std::min(position, stop_[axis]) - start_[axis];
    return span > 0 ? (span - 1) / step_[axis] + 1 : 0;
  }

  const Ints dims_;
  const Ints start_;
  const Ints stop_;
  const Ints step_;
};

}  // namespace

Value Slice(const Steps& steps, const Call& call) {
  const Value& x = call.input(0);
  const Bounds bounds(call);
  if (CountOf(bounds.shape) == 0)
    return steps.Replicated(x.dtype, bounds.shape, nullptr);
  const Splits splits = bounds.Keeps(x.splits);
  if (splits != x.splits) steps.NoteGather(x);
  Value result = {x.dtype, bounds.shape, {}, bounds.Sliced(splits)};
  result.part = bounds.Run(
      steps, "slice", {Relayout(steps, x, splits).part.get()}, splits, result);
  return result;
}

// The result keeps the splits of x. On the other levels it takes those of the
// value, so that a gradient written into zeros stays split.
Value Update(const Steps& steps, const Call& call) {
  const Value& x = call.input(0);
  const Value& value = call.input(1);
  const Bounds bounds(call);
  if (CountOf(bounds.shape) == 0) return x;
  const auto added = std::ssize(x.shape) - std::ssize(value.shape);
  Splits wanted = x.splits;
  for (Split split : value.splits) {
    const int64_t length = value.shape[split.axis];
    split.axis += added;
    if (bounds.Covers(split.axis) && length == x.shape[split.axis] &&
        (split.levels & LevelsOf(x.splits)) == 0 &&
        !IsSplitAlong(x.splits, split.axis)) {
      Insert(wanted, std::move(split));
    }
  }
  bool covers_all = true;
  for (int64_t i = 0; i < std::ssize(x.shape); ++i) {
    covers_all &= bounds.Covers(i);
  }
  if (covers_all) {
    if (value.shape == x.shape && value.splits == wanted) return value;
    return RelayoutToKeep(steps, Broadcast(steps, value, x.shape), wanted);
  }

  Value result = {x.dtype, x.shape, {}, bounds.Keeps(wanted)};
  if (result.splits != wanted) steps.NoteGather(x);
  Splits of_value;
  for (Split split : bounds.Sliced(result.splits)) {
    const int64_t length = bounds.shape[split.axis];
    split.axis -= added;
    if (split.axis >= 0 && value.shape[split.axis] == length) {
      of_value.push_back(std::move(split));
    }
  }
  const Tensor written = Relayout(steps, value, of_value).part;
  // Without a reference of ours, the mesh can overwrite a donated part.
  const bool donates = (call.call.donated & 1) != 0 && !x.sum &&
                       x.repeats == 0 && x.splits == result.splits;
  const Tensor moved =
      donates ? Tensor() : Relayout(steps, x, result.splits).part;
  result.part = bounds.Run(
      steps, "update", {donates ? x.part.get() : moved.get(), written.get()},
      result.splits, result);
  return RelayoutToKeep(steps, result, wanted);
}

}  // namespace tp::sharded
