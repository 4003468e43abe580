// Ops that index several neighbouring axes as if they were one. A reshape could
// merge those axes, but for many views only by copying all the elements.

#include "core/ops/merged_axes.h"

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

Status TakeAtShape(Call& call) {
  const Tensor& x = call.input(0);
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, x.rank));
  const int64_t axis = call.attrs[0].i;
  const int64_t count = call.attrs[1].i;
  if (count < 1 || count > x.rank - axis) {
    return Invalid("shape {} does not have {} axes from axis {} on",
                   ShapeText(x.dims()), count, axis);
  }
  Dims& shape = call.shape() = ToDims(x.dims());
  const Ints indices = call.input(1).dims();
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + axis + count),
               indices.begin(), indices.end());
  return OkStatus();
}

Status AssignAtShape(Call& call) {
  TP_RETURN_IF_ERROR(TakeAtShape(call));
  TP_RETURN_IF_ERROR(CheckSize(call.shape(), call.dtype()));
  TP_RETURN_IF_ERROR(CheckBroadcastsTo(call.input(2).dims(), call.shape()));
  return SameShape(call);
}

// `x` has the shape of the call's input 0.
Expr WithAxesMerged(const Scope& s, const Expr& x) {
  if (s.attr(1).i == 1) return x;
  const Dims shape = MergedShape(x.dims(), s.attr(0).i, s.attr(1).i);
  if (std::ranges::count(shape, TP_UNKNOWN_DIM) > 1) {
    return Invalid(
        "two dimensions differ between the components; unpack the tensor");
  }
  return s.Run<"reshape">({x}, {Ints(shape)});
}

Expr TakeAt(const Scope& s) {
  return s.Run<"take">({WithAxesMerged(s, s.input(0)), s.input(1)},
                       {s.attr(0)});
}

Expr TakeAtBackward(const Backward& b) {
  const Expr zeros = WithAxesMerged(b, b.ZerosLike(b.own()));
  return b.ReshapeLike(
      b.Run<"scatter_add">({zeros, b.input(1), b.cotangent()}, {b.attr(0)}),
      b.own());
}

Expr AssignAt(const Scope& s) {
  return s.Run<"assign">({s.input(0), PutAt(s)});
}

constexpr OpDef kMergedAxes[] = {
    {.signature = "take_at(x, indices: indices, /, axis: int, count: int = 1)",
     .doc = "As take, with count axes from axis on counted as one.",
     .shape = TakeAtShape,
     .axes = AxesOfParts,
     .decompose = TakeAt,
     .derivative = {TakeAtBackward, kReadsIndices},
     .samples = "[7] [3] axis=0; [5, 6] [2, 3] axis=0 count=2; "
                "[2, 3, 4, 5] [6] axis=1 count=2; [3, 4] [0] axis=-2 count=2",
     .cost = TP_COST_PAIRS},
    {.signature = "assign_at(x, indices: indices, values, /, axis: int, "
                  "count: int = 1)",
     .doc = "Writes values to the places that take_at would read, as assign "
            "does. Of repeated indices the last counts.",
     .dtype = LikeFirst,
     .shape = AssignAtShape,
     .decompose = AssignAt,
     .samples = "[7] [3] [3] axis=0; [5, 6] [2, 3] [] axis=0 count=2; "
                "[2, 3, 4, 5] [6] [6, 5] axis=1 count=2; [3, 4] [0] [] axis=-1",
     .cost = TP_COST_PAIRS,
     .writes = true},
};

}  // namespace

std::span<const OpDef> MergedAxesOps() { return kMergedAxes; }

Expr PutAt(const Scope& s) {
  const Expr whole = s.Run<"put">(
      {WithAxesMerged(s, s.input(0)), s.input(1), s.input(2)}, {s.attr(0)});
  return s.attr(1).i > 1 ? s.ReshapeLike(whole, s.input(0)) : whole;
}

Dims MergedShape(Ints shape, int64_t axis, int64_t count) {
  const Ints merged = shape.subspan(axis, count);
  Dims result = ToDims(shape);
  result.erase(result.begin() + axis + 1, result.begin() + axis + count);
  result[axis] = IsKnown(merged) ? CountOf(merged) : TP_UNKNOWN_DIM;
  return result;
}

}  // namespace tensorplug
