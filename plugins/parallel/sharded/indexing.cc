// Indexing along a split axis. Every member gets all the indices, and serves
// those that fall in its piece.

#include <algorithm>
#include <limits>
#include <numeric>
#include <string_view>

#include "plugins/parallel/sharded/ops.h"
#include "plugins/parallel/sharded/relayout.h"

namespace tp::sharded {
namespace {

struct LocalIndices {
  Tensor indices;  // Into the member's piece, where `held` is true.
  Tensor held;
};

// Fails as the op would for an index that is out of range, on every member.
// Negative indices are counted from the start.
Tensor Checked(const Steps& steps, const Tensor& indices, int64_t axis,
               int64_t length) {
  Shape shape(axis, 1);
  Shape leading(axis);
  std::iota(leading.begin(), leading.end(), 0);
  shape.push_back(length);
  const Tensor zeros =
      steps.Run("broadcast_to",
                {steps.Run("zeros", {}, {Ints(), indices->dtype})}, {shape});
  const Tensor taken = steps.Run(
      "squeeze", {steps.Run("take", {zeros, indices}, {axis})}, {leading});
  // The sum keeps a program from dropping the check.
  return steps.Run("remainder", {steps.Run("add", {indices, taken}), length});
}

LocalIndices Localize(const Steps& steps, Tensor indices, const Splits& along) {
  const auto op = [&](const char* name, const Tensor& a, const Tensor& b) {
    return steps.Run(name, {a, b});
  };
  Tensor held;
  for (const Split& split : along) {
    const Ints cuts = split.cuts;
    const Tensor start =
        steps.PerMember(split.levels, cuts.first(cuts.size() - 1));
    const Tensor piece =
        op("subtract", steps.PerMember(split.levels, cuts.subspan(1)), start);
    const Tensor place =
        op("subtract", op("remainder", indices, split.period()), start);
    const Tensor inside = op("bitwise_and", op("greater_equal", place, 0),
                             op("less", place, piece));
    held = held ? op("bitwise_and", held, inside) : inside;
    indices =
        op("add", place,
           op("multiply", op("floor_divide", indices, split.period()), piece));
  }
  return {indices, held};
}

// `part` with one more slice at the start of the axis.
Tensor WithSpare(const Steps& steps, const Tensor& part, int64_t axis) {
  const Shape none(part->rank, 0);
  Shape one = none;
  one[axis] = 1;
  return steps.Run("pad", {part}, {one, none});
}

}  // namespace

Value IndexSplitAxis(const Steps& steps, const Call& call) {
  const Value& x = call.input(0);
  const int64_t axis = call.call.attrs[0].i;
  const bool reads = call.values.size() == 2;
  Splits along = x.splits;
  std::erase_if(along, [&](const Split& s) { return s.axis != axis; });
  const Placement placement(steps.mesh, call, LevelsOf(along));
  PlacedCall placed(steps, call, placement, along);

  // An index that is another member's goes to slice 0. That is a spare one if
  // the op writes to it, or if the piece may have no other.
  const bool has_spare =
      !reads || std::ranges::any_of(along, &Split::HasEmptyPiece);
  auto [indices, held] = Localize(
      steps, Checked(steps, placed.part(1), axis, x.shape[axis]), along);
  if (has_spare) {
    placed.part(0) = WithSpare(steps, placed.part(0), axis);
    indices = steps.Run("add", {indices, 1});
  }
  placed.part(1) = steps.Run("where", {held, indices, 0});
  Value result = std::move(placed.Run()[0]);

  if (reads) {
    Shape trailing(x.shape.size() - 1 - axis);
    std::iota(trailing.begin(), trailing.end(), held->rank);
    result.part =
        steps.Run("where", {steps.Run("expand_dims", {held}, {trailing}),
                            result.part, NeutralZero(x.dtype)});
    result.SumLater(LevelsOf(along), steps.cause);
    return result.shape.empty() ? Summed(steps, result) : result;
  }
  Shape start(axis + 1, 0);
  start[axis] = 1;
  result.part =
      steps.Run("slice", {result.part},
                {start, Shape(axis + 1, std::numeric_limits<int64_t>::max()),
                 Shape(axis + 1, 1)});
  if (result.sum) result.SumLater(result.summed(), steps.cause);
  for (const Split& split : along) Insert(result.splits, split);
  return result;
}

}  // namespace tp::sharded
