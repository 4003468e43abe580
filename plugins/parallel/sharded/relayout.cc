// Changes how the mesh holds a value.

#include "plugins/parallel/sharded/relayout.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace tp::sharded {
namespace {

using Range = std::pair<int64_t, int64_t>;

// A value in a shape that gives one split an axis to itself, with one block.
// That split need not be among those of the value.
class Unfolded {
 public:
  Unfolded(const Steps& steps, const Value& value, const Split& split)
      : steps_(steps), part_(value.part), axis_(split.axis) {
    shape_ = value.StoredShape();
    for (const Split& other : value.splits) {
      if (other.axis == axis_ && other.blocks > split.blocks) {
        unit_ = std::max(unit_, other.period());
        is_reshaped_ = true;
      }
    }
    is_reshaped_ |= split.blocks > 1;
    splits_ = value.splits;
    if (!is_reshaped_) return;
    const int64_t length = shape_[axis_];
    shape_[axis_] = split.blocks;
    shape_.insert(shape_.begin() + axis_ + 1, {split.period() / unit_, unit_});
    for (Split& other : splits_) {
      if (other.axis != axis_) {
        if (other.axis > axis_) other.axis += 2;
      } else if (other.blocks < split.blocks) {
        for (int64_t& cut : other.cuts) cut /= split.period();
      } else if (other.blocks == split.blocks) {
        other = {other.levels, axis_ + 1, 1, InUnits(other.cuts)};
      } else {
        other.axis += 2;
        other.blocks /= length / unit_;
      }
    }
    ++axis_;
    part_ = steps.ToLocalShape("reshape", part_, splits_, shape_);
  }

  const Tensor& part() const { return part_; }
  int64_t axis() const { return axis_; }
  bool is_reshaped() const { return is_reshaped_; }

  Cuts InUnits(Cuts cuts) const {
    for (int64_t& cut : cuts) cut /= unit_;
    return cuts;
  }

  // Takes `range(i)` of the axis of `x` on member i of `levels`. The other axes
  // of `x` are those of the part.
  template <typename RangeOf>
  Tensor Slice(const Tensor& x, Levels levels, const RangeOf& range) const {
    const Mesh& mesh = steps_.mesh;
    const Levels all = levels | LevelsOf(splits_);
    return steps_.Local("slice", {x.get()}, all, [&](int64_t member) {
      const size_t rank = shape_.size();
      Steps::Row row = {
          LocalShape(mesh, splits_,
                     mesh.Project(member, all, LevelsOf(splits_)), shape_),
          Shape(rank, 0), Shape(rank, std::numeric_limits<int64_t>::max()),
          Shape(rank, 1)};
      const auto [start, stop] = range(mesh.Project(member, all, levels));
      row[0][axis_] = stop - start;
      row[1][axis_] = start;
      row[2][axis_] = stop;
      return row;
    });
  }

 private:
  const Steps& steps_;
  Tensor part_;
  int64_t axis_;
  int64_t unit_ = 1;  // The elements of the old axis in one of the new.
  bool is_reshaped_ = false;
  Shape shape_;
  Splits splits_;
};

// Whether the part's type has every dimension on which the members agree.
bool KnowsItsShape(const Mesh& mesh, const Value& value) {
  if (value.splits.empty()) return tp_num_elements(value.part.get()) >= 0;
  Shape type = LocalShape(mesh, value.splits, 0, value.StoredShape());
  for (const Split& split : value.splits) {
    const int64_t piece = split.piece(0);
    for (int64_t i = 1; i + 1 < std::ssize(split.cuts); ++i) {
      if (split.piece(i) != piece) type[split.axis] = TP_UNKNOWN_DIM;
    }
  }
  return std::ranges::equal(type, value.part.shape());
}

// Whether the mesh takes the part to be replicated where it is split, as it
// does for equal pieces of a constant.
bool HidesLevels(const Value& value) {
  return (LevelsOf(value.splits) & ~value.part->varies) != 0;
}

// Sets the part of a value whose splits have changed.
void Fold(const Steps& steps, Value& value, Tensor part, bool is_reshaped) {
  value.part = std::move(part);
  if (!is_reshaped && KnowsItsShape(steps.mesh, value)) return;
  value.part = steps.ToLocalShape("reshape", value.part, value.splits,
                                  value.StoredShape());
}

void Gather(const Steps& steps, Value& value, const Split& split) {
  const Unfolded own(steps, value, split);
  Tensor part = steps.Collective("all_gather", value, own.part(), split.levels,
                                 {Attr(own.axis())});
  std::erase(value.splits, split);
  Fold(steps, value, std::move(part), own.is_reshaped());
}

// Each member keeps its range of what all of them have.
void Cut(const Steps& steps, Value& value, const Split& split) {
  const Unfolded own(steps, value, split);
  const Cuts cuts = own.InUnits(split.cuts);
  Tensor part = own.Slice(own.part(), split.levels, [&](int64_t i) {
    return Range(cuts[i], cuts[i + 1]);
  });
  Insert(value.splits, split);
  Fold(steps, value, std::move(part), own.is_reshaped());
}

// Moves the cuts of a split. Only the elements that change hands are gathered,
// and each member takes from those what it needs before and after its own.
void Recut(const Steps& steps, Value& value, Split& split, const Cuts& cuts) {
  if (split.cuts == cuts) return;
  const Unfolded own(steps, value, split);
  const Cuts from = own.InUnits(split.cuts);
  const Cuts to = own.InUnits(cuts);
  // Of each member's old piece, the range that stays.
  const auto kept = [&](int64_t i) {
    return Range(std::clamp(to[i], from[i], from[i + 1]) - from[i],
                 std::clamp(to[i + 1], from[i], from[i + 1]) - from[i]);
  };
  // For each new cut, how many of the elements before it change hands.
  Cuts moved = {0};
  for (int64_t i = 0; i + 1 < std::ssize(to); ++i) {
    moved.push_back(moved[i] + to[i + 1] - to[i] -
                    (kept(i).second - kept(i).first));
  }
  const auto middle = [&](int64_t i) {
    return moved[i] + std::clamp(from[i], to[i], to[i + 1]) - to[i];
  };
  const auto slice = [&](const Tensor& x, const auto& range) {
    return own.Slice(x, split.levels, range);
  };
  const auto concat = [&](const std::vector<Tensor>& parts) {
    return steps.Run("concat", parts, {own.axis()});
  };
  const Tensor given = concat(
      {slice(own.part(), [&](int64_t i) { return Range(0, kept(i).first); }),
       slice(own.part(), [&](int64_t i) {
         return Range(kept(i).second, from[i + 1] - from[i]);
       })});
  const Tensor pool = steps.Collective("all_gather", value, given, split.levels,
                                       {Attr(own.axis())});
  Tensor part = concat(
      {slice(pool, [&](int64_t i) { return Range(moved[i], middle(i)); }),
       slice(own.part(), kept),
       slice(pool, [&](int64_t i) { return Range(middle(i), moved[i + 1]); })});
  split.cuts = cuts;
  Fold(steps, value, std::move(part), own.is_reshaped());
}

// Whether one all_to_all takes the levels of `from` to the axis of `to`.
bool CanExchange(const Mesh& mesh, const Value& value, const Split& from,
                 const Split& to) {
  return from.blocks == 1 && to.blocks == 1 && !value.Repeats(to.axis) &&
         !IsSplitAlong(value.splits, to.axis) &&
         std::ranges::count(value.splits, from.axis, &Split::axis) == 1 &&
         (std::has_single_bit(to.levels) || to.levels == mesh.levels());
}

void Exchange(const Steps& steps, Value& value, const Split& from, Split to) {
  Tensor part = steps.Collective("all_to_all", value, value.part, to.levels,
                                 {Attr(to.axis), Attr(from.axis)});
  to.cuts = steps.mesh.EvenCuts(to.levels, to.period());
  std::erase(value.splits, from);
  Insert(value.splits, std::move(to));
  Fold(steps, value, std::move(part), false);
}

// `sum` is that of `value`, or its base.
Tensor Total(const Steps& steps, const Value& value, PendingSum& sum) {
  if (const std::lock_guard guard(sum.lock); sum.total) return sum.total;
  Tensor total = sum.base
                     ? sum.view(steps, Total(steps, value, *sum.base))
                     : steps.Collective("all_reduce", value, sum.terms,
                                        sum.levels, {Attr("sum")}, sum.cause);
  if (total->dtype != value.dtype)
    total = steps.Run("astype", {total}, {value.dtype});
  const std::lock_guard guard(sum.lock);
  if (!sum.total) sum.total = total;
  return total;
}

const Split* OnLevels(const Splits& splits, Levels levels) {
  const auto found = std::ranges::find(splits, levels, &Split::levels);
  return found != splits.end() ? &*found : nullptr;
}

}  // namespace

Value Current(Value value) {
  if (!value.sum) return value;
  const std::shared_ptr<PendingSum> sum = value.sum;
  const std::lock_guard guard(sum->lock);
  if (sum->total) {
    value.part = sum->total;
    value.sum = nullptr;
  }
  return value;
}

Value Summed(const Steps& steps, Value value) {
  if (!value.sum) return value;
  value.part = Total(steps, value, *value.sum);
  value.sum = nullptr;
  return value;
}

Value Moved(const Steps& steps, Value value, const Splits& splits) {
  if (value.repeats == 0 && value.splits == splits) return value;
  if (const std::shared_ptr<PendingSum> sum = std::move(value.sum)) {
    value = Moved(steps, std::move(value), splits);
    value.SumLater(sum->levels, sum->cause);
    return value;
  }
  if (CountOf(value.shape) == 0) {
    const Tensor none = steps.Upload(value.part->dtype, Shape{0}, nullptr);
    value.part = steps.ToLocalShape("reshape", none, splits, value.shape);
    value.splits = splits;
    value.repeats = 0;
    return value;
  }
  for (const Split& from : Splits(value.splits)) {
    const Split* to = OnLevels(splits, from.levels);
    if (to != nullptr && to->axis == from.axis && to->blocks == from.blocks) {
      continue;
    }
    if (to != nullptr && CanExchange(steps.mesh, value, from, *to)) {
      Exchange(steps, value, from, *to);
    } else {
      Gather(steps, value, from);
    }
  }
  for (Split& split : value.splits) {
    Recut(steps, value, split, OnLevels(splits, split.levels)->cuts);
  }
  for (const Split& to : splits) {
    if (OnLevels(value.splits, to.levels) == nullptr &&
        !value.Repeats(to.axis)) {
      Cut(steps, value, to);
    }
  }
  value.splits = splits;
  if (std::exchange(value.repeats, 0) != 0) {
    value.part =
        steps.ToLocalShape("broadcast_to", value.part, splits, value.shape);
  }
  return value;
}

Value RelayoutToKeep(const Steps& steps, const Value& value,
                     const Splits& splits) {
  Value moved = Relayout(steps, value, splits);
  if (value.splits != splits) moved.part = steps.Run("copy", {moved.part});
  return moved;
}

bool IsNormal(const Mesh& mesh, const Value& value) {
  return !value.sum && value.repeats == 0 && !HidesLevels(value) &&
         KnowsItsShape(mesh, value);
}

Value Normalized(const Steps& steps, const Value& value) {
  Value plain = Relayout(steps, value, value.splits);
  if (IsNormal(steps.mesh, plain)) return plain;
  plain.part = steps.ToLocalShape("reshape", plain.part, plain.splits,
                                  plain.shape, HidesLevels(plain));
  return plain;
}

Value Constant(const Steps& steps, const Tensor& part, Ints shape) {
  Value value = {part->dtype, ToShape(shape)};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) value.repeats |= uint64_t{1} << axis;
  }
  value.part = steps.Run("broadcast_to", {part}, {value.StoredShape()});
  return value;
}

}  // namespace tp::sharded
