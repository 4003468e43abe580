// Ops that read or replace parts of a tensor.

#include <algorithm>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

// Applies Python's rules to a slice of an axis, and returns its length.
// Canonical: `start` is the first index taken, and `step` is 1 unless more than
// one is.
int64_t ResolveSlice(int64_t dim, int64_t& start, int64_t& stop,
                     int64_t& step) {
  step = std::max(step, -kEnd);
  const bool backwards = step < 0;
  const auto resolve = [&](int64_t index) {
    if (index < 0) index += dim;
    return backwards ? std::clamp<int64_t>(index, -1, dim - 1)
                     : std::clamp<int64_t>(index, 0, dim);
  };
  start = resolve(start);
  stop = resolve(stop);
  const int64_t span = backwards ? start - stop : stop - start;
  int64_t length = std::max<int64_t>(span, 0);
  if (length > 1 && step != 1) length = (span - 1) / std::abs(step) + 1;
  if (length <= 1) {
    start *= length;
    stop = start + length;
    step = 1;
  } else if (stop < 0) {
    stop = -kEnd;  // -1 would mean the last element.
  }
  return length;
}

// The shape of the region that attributes 0 to 2 select from input 0.
// Canonical: each of the three lists covers every axis.
Status SliceShape(Call& call) {
  const Tensor& x = call.input(0);
  const Ints starts = IntsOf(call.attrs[0]);
  const Ints stops = IntsOf(call.attrs[1]);
  const Ints steps = IntsOf(call.attrs[2]);
  if (stops.size() != starts.size() || steps.size() != starts.size()) {
    return Invalid("start, stop and step differ in length");
  }
  const size_t rank = x.rank;
  if (starts.size() > rank) {
    return Fail(TP_OUT_OF_RANGE, "{} indices are too many for shape {}",
                starts.size(), ShapeText(x.dims()));
  }
  int64_t start[TP_MAX_RANK];
  int64_t stop[TP_MAX_RANK];
  int64_t step[TP_MAX_RANK];
  call.shape().clear();
  for (size_t i = 0; i < rank; ++i) {
    const bool given = i < starts.size();
    start[i] = given ? starts[i] : 0;
    stop[i] = given ? stops[i] : kEnd;
    step[i] = given ? steps[i] : 1;
    if (step[i] == 0) return Invalid("a step must not be 0");
    call.shape().push_back(
        x.shape[i] == TP_UNKNOWN_DIM
            ? TP_UNKNOWN_DIM
            : ResolveSlice(x.shape[i], start[i], stop[i], step[i]));
  }
  call.SetInts(0, {start, rank});
  call.SetInts(1, {stop, rank});
  call.SetInts(2, {step, rank});
  return OkStatus();
}

StatusOr<TensorRef> SliceView(const Call& call) {
  Tensor& x = call.input(0);
  if (Contains(call.shape(), 0)) return x.View(call.shape());
  int64_t strides[TP_MAX_RANK];
  int64_t shift = 0;
  for (int32_t i = 0; i < x.rank; ++i) {
    shift += IntsOf(call.attrs[0])[i] * x.strides[i];
    strides[i] = IntsOf(call.attrs[2])[i] * x.strides[i];
  }
  return x.View(call.shape(), {strides, call.shape().size()}, shift);
}

// Whether the canonical bounds take all of `shape`, in order. The types alone
// do not tell for `update`, whose value may be broadcast to no elements.
template <int kInput>
int SameIfWhole(std::span<const TpAttr> attrs, Ints shape) {
  const auto is = [](int64_t wanted) {
    return [wanted](int64_t given) { return given == wanted; };
  };
  return IsKnown(shape) && std::ranges::all_of(IntsOf(attrs[0]), is(0)) &&
                 std::ranges::equal(IntsOf(attrs[1]), shape) &&
                 std::ranges::all_of(IntsOf(attrs[2]), is(1))
             ? kInput
             : -1;
}

Status WriteShape(Call& call) {
  TP_RETURN_IF_ERROR(SliceShape(call));
  TP_RETURN_IF_ERROR(CheckBroadcastsTo(call.input(1).dims(), call.shape()));
  return SameShape(call);
}

Expr Update(const Scope& s) {
  // Any other device turns `assign` into this op.
  if (!s.call.device->strided()) return Declined();
  const Expr x =
      s.call.MayOverwrite(0) ? s.input(0) : s.Run<"copy">({s.input(0)});
  return s.Run<"assign">({x, s.input(1)}, {s.attr(0), s.attr(1), s.attr(2)});
}

Status SelectShape(Call& call) {
  const Tensor& x = call.input(0);
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, x.rank));
  const int64_t axis = call.attrs[0].i;
  int64_t& index = call.attrs[1].i;
  if (const int64_t dim = x.shape[axis]; dim != TP_UNKNOWN_DIM) {
    if (index < -dim || index >= dim) {
      return Fail(TP_OUT_OF_RANGE,
                  "index {} is out of range for axis {} of length {}", index,
                  axis, dim);
    }
    if (index < 0) index += dim;
  }
  call.shape() = ToDims(x.dims());
  call.shape().erase(call.shape().begin() + axis);
  return OkStatus();
}

StatusOr<TensorRef> SelectView(const Call& call) {
  Tensor& x = call.input(0);
  if (Contains(call.shape(), 0)) return x.View(call.shape());
  const int64_t axis = call.attrs[0].i;
  Dims strides = ToDims(x.steps());
  strides.erase(strides.begin() + axis);
  return x.View(call.shape(), strides, call.attrs[1].i * x.strides[axis]);
}

Expr Select(const Scope& s) {
  const int64_t index = s.attr(1).i;
  const int64_t stop = index == -1 || index == kEnd ? kEnd : index + 1;
  return s.Run<"squeeze">({s.Between(s.input(0), s.attr(0).i, index, stop)},
                          {s.attr(0)});
}

Status TakeShape(Call& call) {
  TP_RETURN_IF_ERROR(CanonicalAxisOrOnly(call, 0));
  TP_RETURN_IF_ERROR(SameShape(call));
  const Ints indices = call.input(1).dims();
  const auto place = call.shape().erase(call.shape().begin() + call.attrs[0].i);
  call.shape().insert(place, indices.begin(), indices.end());
  return OkStatus();
}

Status PutShape(Call& call) {
  TP_RETURN_IF_ERROR(TakeShape(call));
  TP_RETURN_IF_ERROR(CheckSize(call.shape(), call.dtype()));
  TP_RETURN_IF_ERROR(CheckBroadcastsTo(call.input(2).dims(), call.shape()));
  return SameShape(call);
}

void SelectAxes(Axes& axes) {
  const int64_t axis = axes.call.attrs[0].i;
  Axes::From(axes.result(), 0);
  Axes::From(axes.input(0).first(axis), 0);
  axes.input(0)[axis].label = TP_AXIS_DECOMPOSE;
  Axes::From(axes.input(0).subspan(axis + 1), axis);
}

// For an op that reads or writes slices of input 0 at the indices in input 1.
// `taken` lines up with what `take` would give.
void IndexedAxes(Axes& axes, std::span<TpAxis> taken) {
  const int64_t axis = axes.call.attrs[0].i;
  const std::span<TpAxis> x = axes.input(0);
  const int64_t rank = std::ssize(x) - 1 + std::ssize(axes.input(1));
  Axes::From(x.first(axis), 0);
  Axes::UpTo(x.subspan(axis + 1), rank);
  Axes::From(axes.input(1), axis);
  Axes::UpTo(taken, rank);
}

// For `put` and, with `kAdds`, for `scatter_add`. Only the latter can split an
// axis of the indices, since it sums over it, and only if the values have that
// axis too.
template <bool kAdds>
void PutAxes(Axes& axes) {
  IndexedAxes(axes, axes.input(2));
  std::ranges::copy(axes.input(0), axes.result().begin());
  for (const TpAxis axis : axes.input(1)) {
    if (!kAdds ||
        std::ranges::count(axes.input(2), axis.label, &TpAxis::label) == 0) {
      axes.Replace(axis.label);
    }
  }
}

Expr SliceBackward(const Backward& b) {
  const Ints dims = b.own().dims();
  if (IsKnown(dims) && std::ranges::equal(dims, b.call.shape()) &&
      !Contains(IntsOf(b.attr(2)), -1)) {
    return b.cotangent();
  }
  return b.Run<"update">({b.ZerosLike(b.own()), b.cotangent()},
                         {b.attr(0), b.attr(1), b.attr(2)});
}

Expr UpdateBackward(const Backward& b) {
  if (b.wrt == 0) return b.Again({b.cotangent(), 0});
  return b.Run<"slice">({b.cotangent()}, {b.attr(0), b.attr(1), b.attr(2)});
}

Expr TakeBackward(const Backward& b) {
  return b.Run<"scatter_add">({b.ZerosLike(b.own()), b.input(1), b.cotangent()},
                              {b.attr(0)});
}

Expr ScatterAddBackward(const Backward& b) {
  if (b.wrt == 0) return b.cotangent();
  return b.Run<"take">({b.cotangent(), b.input(1)}, {b.attr(0)});
}

// For each of the flat indices, whether no later one names the same place.
Expr IsLast(const Backward& b, const Expr& flat, int64_t axis) {
  const Expr turn = b.IotaLike(flat, 0);
  const int64_t count = flat.dims()[0];
  const int64_t length = b.result().dims()[axis];
  if (count < 0 || length <= 0 ||
      count > length / std::max<int64_t>(count, 1)) {
    const Expr last = b.Run<"put">({b.IotaLike(b.result(), axis), flat, turn});
    return b.Run<"take">({last, flat}) == turn;
  }
  // A few indices into a long axis are compared in pairs.
  const Expr place = b.Where(flat < 0, flat + length, flat);
  const auto column = [&](const Expr& x) {
    return b.Run<"expand_dims">({x}, {1});
  };
  return b.Run<"all">({(column(place) != place) | (turn <= column(turn))}, {1});
}

// A value that a later one overwrote gets nothing.
Expr PutBackward(const Backward& b) {
  const Expr indices = b.input(1);
  if (b.wrt == 0) return b.Again({b.cotangent(), indices, 0});
  const int64_t axis = b.attr(0).i;
  Dims trailing;
  for (int64_t i = axis + 1; i < b.result().rank(); ++i) {
    trailing.push_back(axis - i);
  }
  const Expr stayed = b.ReshapeLike(IsLast(b, b.Flat(indices), axis), indices);
  return b.Where(b.Run<"expand_dims">({stayed}, {Ints(trailing)}),
                 ScatterAddBackward(b), 0);
}

constexpr const char* kPutSamples =
    "[7] [3] [3]; [7] [] []; [5, 6] [2, 3] [6] axis=0; "
    "[3, 4, 5] [6] [3, 6, 5] axis=1; [3, 4] [0] [] axis=-1; [65537] [9] [9]";
constexpr const char* kWriteSamples =
    "[] []; [7] [7]; [5, 6] []; [5, 6] [3] start=[1, 5] stop=[4, -7] "
    "step=[2, -2]; [4, 3] [2, 1] start=[2] stop=[9] step=[1]; [0, 3] [3]; "
    "[65537] [65537]";

constexpr OpDef kIndexing[] = {
    {.signature = "slice(x, /, start: ints, stop: ints, step: ints)",
     .doc = "x[start:stop:step] on each of the leading axes, as in Python.",
     .shape = SliceShape,
     .view = SliceView,
     .identity = SameIfWhole<0>,
     .derivative = {SliceBackward, kReadsNothing},
     .samples = "[7] start=[2] stop=[5] step=[1]; [5, 6] start=[-1, 1] "
                "stop=[-9, 6] step=[-2, 3]; [4, 3] start=[3] stop=[1] "
                "step=[1]; [65539] start=[1] stop=[-1] step=[1]"},
    {.signature = "select(x, /, axis: int, index: int)",
     .doc = "One index of an axis, which the result lacks.",
     .shape = SelectShape,
     .axes = SelectAxes,
     .view = SelectView,
     .decompose = Select,
     .samples = "[7] axis=0 index=-1; [3, 4, 5] axis=1 index=2; "
                "[2, 65537] axis=0 index=1"},
    {.signature = "take(x, indices: indices, /, *, axis: int = None)",
     .doc = "The slices of x at the indices, whose shape replaces the axis. A "
            "negative index counts from the end.",
     .shape = TakeShape,
     .axes = [](Axes& axes) { IndexedAxes(axes, axes.result()); },
     .derivative = {TakeBackward, kReadsIndices},
     .samples = "[7] [3]; [7] []; [5, 6] [2, 3] axis=0; [3, 4, 5] [6] axis=1; "
                "[3, 4] [0] axis=-1; [65537] [9]; [4] [65537]",
     .cost = TP_COST_PAIRS},
    {.signature = "put(x, indices: indices, values, /, *, axis: int = None)",
     .doc = "A copy of x with values in the places that take would read. Of "
            "repeated indices the last counts.",
     .dtype = LikeFirst,
     .shape = PutShape,
     .axes = PutAxes<false>,
     .derivative = {PutBackward, kReadsIndices},
     .samples = kPutSamples,
     .cost = TP_COST_PAIRS},
    {.signature =
         "scatter_add(x, indices: indices, values, /, *, axis: int = None)",
     .doc = "A copy of x with values added to the places that take would "
            "read. Repeated indices accumulate.",
     .accepts = kNumeric,
     .dtype = LikeFirst,
     .shape = PutShape,
     .axes = PutAxes<true>,
     .derivative = {ScatterAddBackward, kReadsIndices},
     .samples = kPutSamples,
     .tolerance = 16,
     .traits = TP_TRAIT_SUMS_TERMS,
     .cost = TP_COST_PAIRS},
    {.signature = "flatnonzero(x: mask, /)",
     .doc = "The indices at which the flattened x is true.",
     .dtype = WithIndexResult<Logical>,
     .shape =
         [](Call& call) {
           call.shape() = {TP_UNKNOWN_DIM};
           return OkStatus();
         },
     .samples = "[]; [0]; [5, 13]; [65537]"},
    {.signature = "update(x, value, /, start: ints = [], stop: ints = [], "
                  "step: ints = [])",
     .doc = "A copy of x with value broadcast over a slice.",
     .dtype = LikeFirst,
     .shape = WriteShape,
     .decompose = Update,
     .identity = SameIfWhole<1>,
     .derivative = {UpdateBackward, kReadsNothing},
     .samples = kWriteSamples},
    {.signature = "assign(x, value, /, start: ints = [], stop: ints = [], "
                  "step: ints = [])",
     .doc = "Writes value over a slice of x and returns x, if x is mutable. "
            "Otherwise it returns a new tensor, as update does.",
     .dtype = LikeFirst,
     .shape = WriteShape,
     .samples = kWriteSamples,
     .writes = true},
};

}  // namespace

std::span<const OpDef> IndexingOps() { return kIndexing; }

}  // namespace tensorplug
