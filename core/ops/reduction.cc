// Ops that reduce axes. Attribute 0 is the axes and the last is keepdims.

#include <algorithm>
#include <limits>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

constexpr const char* kSamples =
    "[]; [7]; [5, 13] axis=[0]; [5, 13] axis=[-1] keepdims=True; "
    "[3, 4, 5] axis=[0, 2]; [3, 4, 5] axis=[1]; [3, 5] axis=[]; "
    "[0, 3] axis=[1]; [65535]; [65536]; [65537]; [65537, 2] axis=[0]; "
    "[65537, 2] axis=[1]";
// Products of many numbers overflow, and these can also be over no numbers.
constexpr const char* kShortSamples =
    "[]; [7]; [0]; [5, 3] axis=[0]; [5, 3] axis=[-1] keepdims=True; "
    "[2, 4, 3] axis=[0, 2]; [3, 5] axis=[]; [0, 3] axis=[0]; "
    "[65537, 2] axis=[1]";
constexpr const char* kSearchSamples =
    "[]; [7]; [5, 13]; [5, 13] axis=0; [3, 4, 5] axis=-1 keepdims=True; "
    "[0, 3] axis=1; [65537]; [65537, 2] axis=1";
constexpr const char* kSpreadSamples =
    "[7]; [5, 13] axis=[0] correction=1; [3, 4, 5] axis=[-1] keepdims=True; "
    "[0, 3] axis=[1]; [65537]";

constexpr int32_t kAccumulated = 16;

Status ReduceAxes(Call& call, Ints axes, bool needs_elements) {
  const Tensor& x = call.input(0);
  for (int64_t axis = 0; axis < x.rank; ++axis) {
    if (!Contains(axes, axis)) {
      call.shape().push_back(x.shape[axis]);
    } else if (needs_elements && x.shape[axis] == 0) {
      return Invalid("axis {} of shape {} is empty, so there is no result",
                     axis, ShapeText(x.dims()));
    } else if (call.attrs.back().i != 0) {
      call.shape().push_back(1);
    }
  }
  return OkStatus();
}

template <bool kNeedsElements = false>
Status Reduced(Call& call) {
  TP_RETURN_IF_ERROR(CanonicalAxes(call, 0, call.input(0).rank));
  return ReduceAxes(call, IntsOf(call.attrs[0]), kNeedsElements);
}

// A reduced axis can be split too. With `kCombines`, the results of the pieces
// are combined by the op's combiner; otherwise the op is decomposed.
template <bool kCombines>
void ReducedAxes(Axes& axes) {
  const TpAttr& reduced = axes.call.attrs[0];
  const std::span<TpAxis> x = axes.input(0);
  Axes::From(x, 0);
  TpAxis* next = axes.result().data();
  for (TpAxis& axis : x) {
    const bool is_kept =
        reduced.kind == TP_INTS
            ? !Contains(IntsOf(reduced), axis.label)
            : reduced.kind == TP_INT && reduced.i != axis.label;
    if (is_kept) *next = axis;
    if (is_kept || axes.call.attrs.back().i != 0) ++next;
    if (!is_kept && !kCombines) axis.label = TP_AXIS_DECOMPOSE;
  }
}

// Cuts the input in two along one axis, reduces each half, and joins the
// results. It cuts the first long axis, so that rows stay whole, or else the
// longest.
template <OpName Combine>
Expr ReduceHalves(const Scope& s) {
  const Expr x = s.input(0);
  const auto capped = [](int64_t length) {
    return std::min<int64_t>(length, 256);
  };
  const int64_t axis =
      std::ranges::max_element(x.dims(), {}, capped) - x.dims().begin();
  const int64_t middle = x.dims()[axis] / 2;
  const auto reduce = [&](const Expr& half) {
    return s.RunAll(*s.call.op, {&half, 1}, s.call.attrs)[0];
  };
  const Expr first = reduce(s.Between(x, axis, 0, middle));
  const Expr second = reduce(s.Between(x, axis, middle));
  const Ints axes = IntsOf(s.call.attrs[0]);
  if (Contains(axes, axis)) return s.Run<Combine>({first, second});
  const int64_t dropped =
      s.call.attrs.back().i != 0
          ? 0
          : std::ranges::lower_bound(axes, axis) - axes.begin();
  return s.Run<"concat">({first, second}, {axis - dropped});
}

bool IsOnHost(const Device& device) {
  return device.composite() ? IsOnHost(device.component(0)) : device.is_host();
}

// As Reduced, but a large input on the host that needs converting goes through
// `InParts`, so that no converted copy of all of it is made. A conversion to a
// half is left whole, since the result of each part would be rounded.
template <Expr (*InParts)(const Scope&)>
Status ReducedInParts(Call& call) {
  constexpr int64_t kMostConverted = int64_t{1} << 20;
  const Tensor& x = call.input(0);
  if (x.dtype != call.operands && call.operands.bits != 16 &&
      tp_num_elements(&x) > kMostConverted && IsOnHost(*call.device)) {
    call.rewrite = InParts;
  }
  return Reduced(call);
}

// Canonical: the axis stays None for an index into the flattened input.
Status Searched(Call& call) {
  const int32_t rank = call.input(0).rank;
  if (call.attrs[0].kind == TP_NONE) {
    return ReduceAxes(call, AllAxes(rank), true);
  }
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, rank));
  return ReduceAxes(call, {&call.attrs[0].i, 1}, true);
}

Expr Mean(const Scope& s) {
  const Expr x = s.WideInput(0);
  const Expr sum = s.Run<"sum">({x}, {s.attr(0), {}, s.attr(1)});
  return s.Narrow(sum / s.Count(x, s.attr(0), s.attr(1)));
}

Expr MeanOfIntegers(const Scope& s) {
  const Expr x = s.input(0);
  return s.Run<"sum">({x}, {s.attr(0), s.call.dtype(), s.attr(1)}) /
         s.Count(x, s.attr(0), s.attr(1));
}

Expr Deviations(const Scope& s) {
  const Expr x = s.WideInput(0);
  return x - s.Run<"mean">({x}, {s.attr(0), true});
}

// Divides what was reduced from the real `x` by its count less the correction.
Expr OverFreedom(const Scope& s, const Expr& reduced, const Expr& x,
                 const Attr& keepdims) {
  const Expr count = s.ZerosLike(reduced) + s.Count(x, s.attr(0), keepdims);
  return reduced / s.Run<"maximum">({count - s.attr(1).f, 0});
}

Expr SquaredModulus(const Scope& s, const Expr& x) {
  const Expr square = x * s.Conj(x);
  return IsComplex(x) ? s.Run<"real">({square}) : square;
}

Expr WideVariance(const Scope& s) {
  const Attr keepdims = s.attr(2);
  const Expr squares = SquaredModulus(s, Deviations(s));
  return OverFreedom(s, s.Run<"sum">({squares}, {s.attr(0), {}, keepdims}),
                     squares, keepdims);
}

// A result or its cotangent with the reduced axes back, of length 1.
Expr Kept(const Backward& b, const Expr& x) {
  if (b.call.attrs.back().i != 0) return x;
  return b.Run<"expand_dims">({x}, {b.attr(0)});
}

// As Kept, for the cotangent. A half becomes float32, which can hold any count.
Expr WideCotangent(const Backward& b) { return b.Wide(Kept(b, b.cotangent())); }

Expr SumBackward(const Backward& b) {
  return b.BroadcastLike(Kept(b, b.cotangent()), b.own());
}

Expr MeanBackward(const Backward& b) {
  const Expr g = WideCotangent(b);
  const Expr count = b.Count(b.BroadcastLike(g, b.own()), b.attr(0), true);
  return b.BroadcastLike(b.Cast(g / count, b.cotangent().dtype()), b.own());
}

// One axis after another, by the chain rule.
Expr ProdBackward(const Backward& b) {
  Expr g = Kept(b, b.cotangent());
  Expr x = b.own();
  for (const int64_t axis : IntsOf(b.call.attrs[0])) {
    g = g * b.Conj(b.ProductOfOthers(x, axis));
    x = b.Run<"prod">({x}, {axis, {}, true});
  }
  return g;
}

// Equal extremes share the cotangent.
Expr ExtremeBackward(const Backward& b) {
  const Expr x = b.own();
  const Expr g = WideCotangent(b);
  const Expr chosen = (x == Kept(b, b.result())) | b.Run<"isnan">({x});
  return b.Where(chosen,
                 g / b.Run<"sum">({chosen}, {b.attr(0), g.dtype(), true}), 0);
}

// Where all elements are equal it is 0, and not 0 / 0.
Expr StdBackward(const Backward& b) {
  const Expr spread = Kept(b, b.result());
  const Expr deviations = Deviations(b);
  const Expr share = WideCotangent(b) / b.Where(spread == 0, 1, spread);
  return deviations * OverFreedom(b, share, b.Run<"real">({deviations}), true);
}

// A reduced axis that differs between components may be empty on one, where it
// has no maximum. This appends -inf to each such axis.
Expr NeverEmpty(const Scope& s, const Expr& x) {
  const Ints dims = s.call.input(0).dims();
  Dims added(dims.size(), 0);
  for (const int64_t axis : IntsOf(s.attr(0))) {
    added[axis] = dims[axis] == TP_UNKNOWN_DIM ? 1 : 0;
  }
  if (!Contains(added, 1)) return x;
  return s.Run<"pad">({x, -std::numeric_limits<double>::infinity()},
                      {0, Ints(added)});
}

// exp(x - shift), where the shift keeps the terms of each sum from overflowing.
struct Exponentials {
  explicit Exponentials(const Scope& s) {
    const Expr x = s.WideInput(0);
    const Expr greatest = s.Run<"max">({NeverEmpty(s, x)}, {s.attr(0), true});
    shift = s.Run<"stop_gradient">(
        {s.Where(s.Run<"isfinite">({greatest}), greatest, 0)});
    terms = s.Run<"exp">({x - shift});
    sums = s.Run<"sum">({terms}, {s.attr(0), {}, true});
  }

  Expr shift, terms, sums;
};

Expr LogSumExp(const Scope& s) {
  if (Contains(s.input(0).dims(), 0)) {
    return s.Run<"log">(
        {s.Run<"sum">({s.input(0)}, {s.attr(0), {}, s.attr(1)})});
  }
  const Exponentials e(s);
  const Expr kept = s.Narrow(s.Run<"log">({e.sums}) + e.shift);
  return s.attr(1).i != 0 ? kept : s.Run<"squeeze">({kept}, {s.attr(0)});
}

Expr LogSumExpBackward(const Backward& b) {
  if (Contains(b.own().dims(), 0)) return b.ZerosLike(b.own());
  const Exponentials e(b);
  return e.terms * (WideCotangent(b) / e.sums);
}

// Whether an input is sure to have a maximum and a minimum.
bool HasElements(const Scope& s) {
  const Ints dims = s.call.input(0).dims();
  return IsKnown(dims) && !Contains(dims, 0);
}

Expr AnyOf(const Scope& s, const Expr& x) {
  if (HasElements(s)) return s.Run<"max">({x}, {s.attr(0), s.attr(1)});
  return s.Cast(s.Run<"sum">({x}, {s.attr(0), {}, s.attr(1)}), kBool);
}

Expr All(const Scope& s) {
  const Expr x = s.input(0);
  if (HasElements(s)) return s.Run<"min">({x}, {s.attr(0), s.attr(1)});
  return s.Run<"logical_not">({AnyOf(s, s.Run<"logical_not">({x}))});
}

constexpr OpDef kReduction[] = {
    {.signature = "sum(x, /, *, axis: ints = None, dtype: dtype = None, "
                  "keepdims: bool = False)",
     .doc = "The sum over the given axes, or over all.",
     .accepts = kNumeric,
     .dtype = Accumulator,
     .shape = ReducedInParts<ReduceHalves<"add">>,
     .axes = ReducedAxes<true>,
     .derivative = {SumBackward, kReadsNothing},
     .samples = "[]; [7]; [0]; [5, 13] axis=[0]; [5, 13] axis=[-1] "
                "keepdims=True; [3, 4, 5] axis=[0, 2]; [3, 4, 5] axis=[1]; "
                "[3, 5] axis=[]; [0, 3] axis=[0]; [65535]; [65536]; [65537]; "
                "[65537, 2] axis=[0]; [65537, 2] axis=[1]",
     .tolerance = kAccumulated,
     .traits = TP_TRAIT_SUMS_TERMS,
     .combiner = "add"},
    {.signature = "prod(x, /, *, axis: ints = None, dtype: dtype = None, "
                  "keepdims: bool = False)",
     .doc = "The product over the given axes, or over all.",
     .accepts = kNumeric,
     .dtype = Accumulator,
     .shape = ReducedInParts<ReduceHalves<"multiply">>,
     .axes = ReducedAxes<true>,
     .derivative = {.rule = ProdBackward,
                    .reads = kReadsOwnInput,
                    .wide = true},
     .samples = kShortSamples,
     .tolerance = kAccumulated,
     .combiner = "multiply"},
    {.signature = "max(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "The greatest element, or NaN if there is one.",
     .accepts = kOrdered,
     .shape = Reduced<true>,
     .axes = ReducedAxes<true>,
     .derivative = {ExtremeBackward, kReadsOwnInput | kReadsResults},
     .samples = kSamples,
     .traits = TP_TRAIT_EITHER_ZERO,
     .combiner = "maximum"},
    {.signature = "min(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "The least element, or NaN if there is one.",
     .accepts = kOrdered,
     .shape = Reduced<true>,
     .axes = ReducedAxes<true>,
     .derivative = {ExtremeBackward, kReadsOwnInput | kReadsResults},
     .samples = kSamples,
     .traits = TP_TRAIT_EITHER_ZERO,
     .combiner = "minimum"},
    {.signature = "argmax(x, /, *, axis: int = None, keepdims: bool = False)",
     .doc = "The index of the first greatest element, or of the first NaN.",
     .accepts = kOrdered,
     .dtype = WithIndexResult<Promoted>,
     .shape = Searched,
     .axes = ReducedAxes<false>,
     .samples = kSearchSamples},
    {.signature = "argmin(x, /, *, axis: int = None, keepdims: bool = False)",
     .doc = "The index of the first least element, or of the first NaN.",
     .accepts = kOrdered,
     .dtype = WithIndexResult<Promoted>,
     .shape = Searched,
     .axes = ReducedAxes<false>,
     .samples = kSearchSamples},
    {.signature = "mean(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "The arithmetic mean.",
     .accepts = kInexact,
     .dtype = Fractional,
     .shape = ReducedInParts<MeanOfIntegers>,
     .axes = ReducedAxes<false>,
     .decompose = Mean,
     .derivative = {MeanBackward, kReadsNothing},
     .samples = kSamples,
     .tolerance = kAccumulated,
     .traits = TP_TRAIT_SUMS_TERMS,
     .combiner = "add"},
    {.signature = "var(x, /, *, axis: ints = None, correction: float = 0, "
                  "keepdims: bool = False)",
     .doc = "The squared deviations from the mean, summed and divided by their "
            "number less correction.",
     .accepts = kInexact,
     .dtype = WithRealResult<Fractional>,
     .shape = Reduced,
     .axes = ReducedAxes<false>,
     .decompose = [](const Scope& s) { return s.Narrow(WideVariance(s)); },
     .samples = kSpreadSamples,
     .tolerance = kAccumulated,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE},
    {.signature = "std(x, /, *, axis: ints = None, correction: float = 0, "
                  "keepdims: bool = False)",
     .doc = "The square root of var.",
     .accepts = kInexact,
     .dtype = WithRealResult<Fractional>,
     .shape = Reduced,
     .axes = ReducedAxes<false>,
     .decompose =
         [](const Scope& s) {
           return s.Narrow(s.Run<"sqrt">({WideVariance(s)}));
         },
     .derivative = {StdBackward, kReadsOwnInput | kReadsResults},
     .samples = kSpreadSamples,
     .tolerance = kAccumulated,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE},
    {.signature = "logsumexp(x, /, *, axis: ints = None, "
                  "keepdims: bool = False)",
     .doc = "log(sum(exp(x))), without overflow.",
     .accepts = kFloats,
     .dtype = Fractional,
     .shape = Reduced,
     .axes = ReducedAxes<false>,
     .decompose = LogSumExp,
     .derivative = {LogSumExpBackward, kReadsOwnInput},
     .samples = kShortSamples,
     .tolerance = kAccumulated,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE},
    {.signature = "count_nonzero(x, /, *, axis: ints = None, "
                  "keepdims: bool = False)",
     .doc = "The number of elements that are not zero.",
     .dtype = WithIndexResult<Logical>,
     .shape = ReducedInParts<ReduceHalves<"add">>,
     .axes = ReducedAxes<false>,
     .decompose =
         [](const Scope& s) {
           return s.Run<"sum">({s.input(0)}, {s.attr(0), {}, s.attr(1)});
         },
     .samples = kShortSamples},
    {.signature = "any(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "Whether any element is non-zero.",
     .dtype = Logical,
     .shape = ReducedInParts<ReduceHalves<"bitwise_or">>,
     .axes = ReducedAxes<false>,
     .decompose = [](const Scope& s) { return AnyOf(s, s.input(0)); },
     .samples = kShortSamples},
    {.signature = "all(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "Whether every element is non-zero.",
     .dtype = Logical,
     .shape = ReducedInParts<ReduceHalves<"bitwise_and">>,
     .axes = ReducedAxes<false>,
     .decompose = All,
     .samples = kShortSamples},
};

}  // namespace

std::span<const OpDef> ReductionOps() { return kReduction; }

}  // namespace tensorplug
