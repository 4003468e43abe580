// Ops that copy elements to other places: roll, tile, repeat, take_along_axis
// and its transpose. None needs a kernel.

#include <algorithm>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

// For an input with unknown dimensions, which only a tape asks to decompose.
// Each component applies the op to the indices along the axis, and then takes
// the elements at the resulting indices.
template <OpName Name>
Expr ByIndices(const Scope& s, const Expr& x, int64_t axis, int64_t amount) {
  if (CategoryOf(x.dtype()) < kFloats) return Declined();
  return s.Run<"take">({x, s.Run<Name>({s.IotaLike(x, axis)}, {amount})},
                       {axis});
}

// Canonical: `shift` and `axis` are equally long, unless the axis is None.
Status RollShape(Call& call) {
  if (call.attrs[1].kind == TP_NONE) return SameShape(call);
  Dims shifts = ToDims(IntsOf(call.attrs[0]));
  Dims axes = ToDims(IntsOf(call.attrs[1]));
  if (shifts.size() == 1) shifts = Dims(axes.size(), shifts[0]);
  if (axes.size() == 1) axes = Dims(shifts.size(), axes[0]);
  if (shifts.size() != axes.size()) {
    return Invalid("shift {} and axis {} differ in length", TupleText(shifts),
                   TupleText(axes));
  }
  for (int64_t& axis : axes) {
    TP_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, call.input(0).rank));
  }
  call.SetInts(0, shifts);
  call.SetInts(1, axes);
  return SameShape(call);
}

Expr RollAxis(const Scope& s, const Expr& x, int64_t axis, int64_t shift) {
  if (!x.present()) return x;
  const int64_t length = x.dims()[axis];
  if (length == TP_UNKNOWN_DIM) return ByIndices<"roll">(s, x, axis, shift);
  const int64_t cut = length > 0 ? -(shift % length) : 0;
  return s.Run<"concat">({s.Between(x, axis, cut), s.Between(x, axis, 0, cut)},
                         {axis});
}

Expr Roll(const Scope& s) {
  const Ints shifts = IntsOf(s.call.attrs[0]);
  if (shifts.empty()) return s.Fresh(s.input(0));
  const bool flat = s.attr(1).kind == TP_NONE;
  Expr x = flat ? s.Flat(s.input(0)) : s.input(0);
  for (size_t i = 0; i < shifts.size(); ++i) {
    x = RollAxis(s, x, flat ? 0 : IntsOf(s.attr(1))[i], shifts[i]);
  }
  return flat ? s.ReshapeLike(x, s.input(0)) : x;
}

Status Repeated(int64_t& dim, int64_t times) {
  if (times < 0) return Invalid("cannot repeat {} times", times);
  return Multiply(dim, times);
}

// Broadcasts along a new axis at `place`, and merges that with `axis`.
Expr Stretch(const Scope& s, const Expr& x, int64_t axis, int64_t place,
             int64_t times) {
  if (!x.present()) return x;
  Dims apart = ToDims(x.dims());
  Dims merged = apart;
  apart.insert(apart.begin() + place, times);
  merged[axis] *= times;
  const Expr wide = s.Run<"broadcast_to">({s.Run<"expand_dims">({x}, {place})},
                                          {Ints(apart)});
  return s.Run<"reshape">({s.Fresh(wide)}, {Ints(merged)});
}

// Canonical: there is a repetition for every axis of the result.
Status TileShape(Call& call) {
  Dims times = ToDims(IntsOf(call.attrs[0]));
  call.shape() = ToDims(call.input(0).dims());
  const size_t rank = std::max(times.size(), call.shape().size());
  times.insert(times.begin(), rank - times.size(), 1);
  call.shape().insert(call.shape().begin(), rank - call.shape().size(), 1);
  for (size_t i = 0; i < rank; ++i) {
    TP_RETURN_IF_ERROR(Repeated(call.shape()[i], times[i]));
  }
  call.SetInts(0, times);
  return OkStatus();
}

Expr Tile(const Scope& s) {
  const Ints times = IntsOf(s.call.attrs[0]);
  const Dims added = AllAxes(std::ssize(times) - s.input(0).rank());
  Expr x = s.Run<"expand_dims">({s.input(0)}, {Ints(added)});
  bool fresh = false;
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    if (times[axis] == 1) continue;
    x = IsKnown(x.dims()) ? Stretch(s, x, axis, axis, times[axis])
                          : ByIndices<"tile">(s, x, axis, times[axis]);
    fresh = true;
  }
  return fresh ? x : s.Fresh(x);
}

// Canonical: the axis stays None for the flattened input.
Status RepeatShape(Call& call) {
  const Tensor& x = call.input(0);
  if (call.attrs[1].kind == TP_NONE) {
    call.shape() = {tp_num_elements(&x)};
    return Repeated(call.shape()[0], call.attrs[0].i);
  }
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 1, x.rank));
  call.shape() = ToDims(x.dims());
  return Repeated(call.shape()[call.attrs[1].i], call.attrs[0].i);
}

Expr Repeat(const Scope& s) {
  const bool flat = s.attr(1).kind == TP_NONE;
  const Expr x = flat ? s.Flat(s.input(0)) : s.input(0);
  const int64_t axis = flat ? 0 : s.attr(1).i;
  return IsKnown(x.dims()) ? Stretch(s, x, axis, axis + 1, s.attr(0).i)
                           : ByIndices<"repeat">(s, x, axis, s.attr(0).i);
}

Status TakeAlongShape(Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& indices = call.input(1);
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, x.rank));
  call.shape() = ToDims(x.dims());
  call.shape()[call.attrs[0].i] = 1;
  if (indices.rank == x.rank &&
      BroadcastWith(call.shape(), indices.dims()).ok()) {
    return OkStatus();
  }
  return Invalid("indices of shape {} do not match shape {} beside axis {}",
                 ShapeText(indices.dims()), ShapeText(x.dims()),
                 call.attrs[0].i);
}

// The length of a vector of int64.
Expr Length(const Scope& s, const Expr& x) {
  if (!x.present()) return x;
  if (IsKnown(x.dims())) return s.Run<"full">({x.dims()[0]}, {Ints()});
  return s.Run<"sum">({s.Run<"ones_like">({x})});
}

// Checks the indices and wraps the negative ones. The offsets lie along `axis`,
// so that an error names it.
Expr OffsetsAt(const Scope& s, const Expr& offsets, int64_t axis) {
  if (axis == 0) return s.Run<"take">({offsets, s.input(1)});
  const Expr line = s.Run<"expand_dims">({offsets}, {Ints(AllAxes(axis))});
  return s.ReshapeLike(s.Run<"take">({line, s.Flat(s.input(1))}, {axis}),
                       s.input(1));
}

// What the indices in input 1 select, as indices into the flattened input 0.
Expr FlatPlaces(const Scope& s) {
  const Expr x = s.input(0);
  if (x.rank() == 1) return s.input(1);
  Expr along;
  Expr beside = 0;
  Expr stride = 1;
  Dims trailing;
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    const Expr iota = s.IotaLike(x, axis);
    if (axis == s.attr(0).i) {
      along = OffsetsAt(s, iota * stride, axis);
    } else {
      beside = beside + s.Run<"expand_dims">({iota * stride}, {Ints(trailing)});
    }
    trailing.push_back(std::ssize(trailing) + 1);
    if (axis > 0) stride = stride * Length(s, iota);
  }
  return along + beside;
}

Expr TakeAlongAxis(const Scope& s) {
  return s.Run<"take">({s.Flat(s.input(0)), FlatPlaces(s)});
}

Expr TakeAlongAxisBackward(const Backward& b) {
  const Attr axis = b.attr(0);
  Expr zeros = b.ZerosLike(b.own());
  Dims lines = b.call.shape();
  lines[axis.i] = zeros.dims()[axis.i];
  if (!IsKnown(lines) || lines != ToDims(zeros.dims())) {  // x is broadcast.
    zeros =
        zeros + b.Run<"sum">({b.ZerosLike(b.cotangent())}, {axis, {}, true});
  }
  return b.Run<"scatter_add_along_axis">({zeros, b.input(1), b.cotangent()},
                                         {axis});
}

Status ScatterAlongShape(Call& call) {
  TP_RETURN_IF_ERROR(TakeAlongShape(call));
  TP_RETURN_IF_ERROR(CheckBroadcastsTo(call.input(2).dims(), call.shape()));
  call.shape()[call.attrs[0].i] = call.input(0).shape[call.attrs[0].i];
  TP_RETURN_IF_ERROR(CheckBroadcastsTo(call.shape(), call.input(0).dims()));
  return SameShape(call);
}

Expr ScatterAddAlongAxis(const Scope& s) {
  const Expr x = s.input(0);
  return s.ReshapeLike(
      s.Run<"scatter_add">({s.Flat(x), FlatPlaces(s), s.input(2)}), x);
}

Expr ScatterAddAlongAxisBackward(const Backward& b) {
  if (b.wrt == 0) return b.cotangent();
  return b.Run<"take_along_axis">({b.cotangent(), b.input(1)}, {b.attr(0)});
}

constexpr OpDef kRearrangement[] = {
    {.signature = "roll(x, /, shift: ints, *, axis: ints = None)",
     .doc = "x shifted round along the given axes, or as if it were flat.",
     .shape = RollShape,
     .axes = AllButAxis<1>,
     .decompose = Roll,
     .samples = "[7] shift=[2]; [3, 5] shift=[-4]; [] shift=[1]; "
                "[3, 4, 5] shift=[7, -1] axis=[0, -1]; [0, 3] shift=[1] "
                "axis=[0]; [65537] shift=[3]"},
    {.signature = "tile(x, repetitions: ints, /)",
     .doc = "x laid end to end so many times along each axis.",
     .shape = TileShape,
     .axes = AxesOfParts,
     .decompose = UnlessEmpty<Tile>,
     .samples = "[7] repetitions=[2]; [3, 2] repetitions=[2, 1, 3]; "
                "[] repetitions=[]; [2, 3] repetitions=[0]; "
                "[2] repetitions=[32769]",
     .cost = TP_COST_UNKNOWN},
    {.signature = "repeat(x, repeats: int, /, *, axis: int = None)",
     .doc = "Each element of an axis, or of the flattened x, so many times.",
     .shape = RepeatShape,
     .axes = AllButAxis<1>,
     .decompose = Repeat,
     .samples = "[7] repeats=2; [3, 2] repeats=3; [] repeats=1; "
                "[2, 3, 4] repeats=2 axis=1; [2, 3] repeats=0 axis=-1; "
                "[32769] repeats=2",
     .cost = TP_COST_UNKNOWN},
    {.signature = "take_along_axis(x, indices: indices, /, *, axis: int = -1)",
     .doc = "From each line of x along an axis, the elements at the matching "
            "line of indices. A negative index counts from the end.",
     .shape = TakeAlongShape,
     .axes = AllButAxis<0, TP_AXIS_DECOMPOSE>,
     .decompose = UnlessEmpty<TakeAlongAxis>,
     .derivative = {TakeAlongAxisBackward, kReadsIndices},
     .samples = "[7] [3]; [5, 6] [5, 1]; [3, 4, 5] [3, 2, 1] axis=1; "
                "[2, 1] [3, 4] axis=0; [3, 4] [3, 0]; [32769, 2] [32769, 2]"},
    {.signature = "scatter_add_along_axis(x, indices: indices, values, /, *, "
                  "axis: int = -1)",
     .doc = "A copy of x with values added to the places that take_along_axis "
            "would read. Repeated indices accumulate.",
     .accepts = kNumeric,
     .dtype = LikeFirst,
     .shape = ScatterAlongShape,
     .axes = AllButAxis<0, TP_AXIS_DECOMPOSE>,
     .decompose = UnlessEmpty<ScatterAddAlongAxis>,
     .derivative = {ScatterAddAlongAxisBackward, kReadsIndices},
     .samples = "[7] [3] [3]; [5, 6] [5, 1] []; [3, 4, 5] [3, 2, 1] [2, 5] "
                "axis=1; [3, 4] [3, 0] [0]; [32769, 2] [32769, 2] [32769, 2]",
     .tolerance = 16,
     .traits = TP_TRAIT_SUMS_TERMS},
};

}  // namespace

std::span<const OpDef> RearrangementOps() { return kRearrangement; }

}  // namespace tensorplug
