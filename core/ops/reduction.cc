// Ops that reduce axes. Attribute 0 is the axes and the last is keepdims.

#include "core/ops/expr.h"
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
      call.shape.push_back(x.shape[axis]);
    } else if (needs_elements && x.shape[axis] == 0) {
      return Invalid("axis {} of shape {} is empty, so there is no result",
                     axis, ShapeText(x.dims()));
    } else if (call.attrs.back().i != 0) {
      call.shape.push_back(1);
    }
  }
  return OkStatus();
}

template <bool kNeedsElements = false>
Status Reduced(Call& call) {
  TP_RETURN_IF_ERROR(CanonicalAxes(call, 0, call.input(0).rank));
  return ReduceAxes(call, IntsOf(call.attrs[0]), kNeedsElements);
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

// The dtype attribute, or else 64 bits for bool and integers.
Status Accumulator(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  if (call.attrs[1].kind != TP_NONE) {
    call.dtype = call.attrs[1].dtype;
  } else if (CategoryOf(call.dtype) <= kIntegers) {
    call.dtype = call.dtype.code == kDLUInt ? kUint64 : kInt64;
  }
  call.operands = call.dtype;
  call.attrs[1] = Attr(call.dtype);
  return OkStatus();
}

Status Index(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  call.dtype = kInt64;
  return OkStatus();
}

Expr Mean(const Scope& s) {
  const Expr x = s.WideInput(0);
  const Expr sum = s.Run<"sum">({x}, {s.attr(0), {}, s.attr(1)});
  return s.Narrow(sum / s.Count(x, s.attr(0), s.attr(1)));
}

Expr WideVariance(const Scope& s) {
  const Attr axes = s.attr(0);
  const Attr keepdims = s.attr(2);
  const Expr x = s.WideInput(0);
  const Expr deviation = x - s.Run<"mean">({x}, {axes, true});
  const Expr sum = s.Run<"sum">({deviation * deviation}, {axes, {}, keepdims});
  const Expr count = s.Run<"full_like">({sum, s.Count(x, axes, keepdims)});
  return sum / s.Run<"maximum">({count - s.attr(1).f, 0});
}

Expr AnyOf(const Scope& s, const Expr& x) {
  const Ints dims = s.call.input(0).dims();
  if (IsKnown(dims) && !Contains(dims, 0)) {
    return s.Run<"max">({x}, {s.attr(0), s.attr(1)});
  }
  return s.Cast(s.Run<"sum">({x}, {s.attr(0), {}, s.attr(1)}), kBool);
}

constexpr Row kRows[] = {
    {.signature = "sum(x, /, *, axis: ints = None, dtype: dtype = None, "
                  "keepdims: bool = False)",
     .doc = "The sum over the given axes, or over all.",
     .accepts = kNumbers,
     .dtype = Accumulator,
     .shape = Reduced,
     .samples = "[]; [7]; [0]; [5, 13] axis=[0]; [5, 13] axis=[-1] "
                "keepdims=True; [3, 4, 5] axis=[0, 2]; [3, 4, 5] axis=[1]; "
                "[3, 5] axis=[]; [0, 3] axis=[0]; [65535]; [65536]; [65537]; "
                "[65537, 2] axis=[0]; [65537, 2] axis=[1]",
     .tolerance = kAccumulated},
    {.signature = "prod(x, /, *, axis: ints = None, dtype: dtype = None, "
                  "keepdims: bool = False)",
     .doc = "The product over the given axes, or over all.",
     .accepts = kNumbers,
     .dtype = Accumulator,
     .shape = Reduced,
     .samples = kShortSamples,
     .tolerance = kAccumulated},
    {.signature = "max(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "The greatest element, or NaN if there is one.",
     .accepts = kOrdered,
     .shape = Reduced<true>,
     .samples = kSamples},
    {.signature = "min(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "The least element, or NaN if there is one.",
     .accepts = kOrdered,
     .shape = Reduced<true>,
     .samples = kSamples},
    {.signature = "argmax(x, /, *, axis: int = None, keepdims: bool = False)",
     .doc = "The index of the first greatest element, or of the first NaN.",
     .accepts = kOrdered,
     .dtype = Index,
     .shape = Searched,
     .samples = kSearchSamples},
    {.signature = "argmin(x, /, *, axis: int = None, keepdims: bool = False)",
     .doc = "The index of the first least element, or of the first NaN.",
     .accepts = kOrdered,
     .dtype = Index,
     .shape = Searched,
     .samples = kSearchSamples},
    {.signature = "mean(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "The arithmetic mean.",
     .accepts = kFloats,
     .dtype = Fractional,
     .shape = Reduced,
     .decompose = Mean,
     .samples = kSamples,
     .tolerance = kAccumulated},
    {.signature = "var(x, /, *, axis: ints = None, correction: float = 0, "
                  "keepdims: bool = False)",
     .doc = "The squared deviations from the mean, summed and divided by their "
            "number less correction.",
     .accepts = kFloats,
     .dtype = Fractional,
     .shape = Reduced,
     .decompose = [](const Scope& s) { return s.Narrow(WideVariance(s)); },
     .samples = kSpreadSamples,
     .tolerance = kAccumulated},
    {.signature = "std(x, /, *, axis: ints = None, correction: float = 0, "
                  "keepdims: bool = False)",
     .doc = "The square root of var.",
     .accepts = kFloats,
     .dtype = Fractional,
     .shape = Reduced,
     .decompose =
         [](const Scope& s) {
           return s.Narrow(s.Run<"sqrt">({WideVariance(s)}));
         },
     .samples = kSpreadSamples,
     .tolerance = kAccumulated},
    {.signature = "any(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "Whether any element is non-zero.",
     .dtype = Logical,
     .shape = Reduced,
     .decompose = [](const Scope& s) { return AnyOf(s, s.input(0)); },
     .samples = kShortSamples},
    {.signature = "all(x, /, *, axis: ints = None, keepdims: bool = False)",
     .doc = "Whether every element is non-zero.",
     .dtype = Logical,
     .shape = Reduced,
     .decompose =
         [](const Scope& s) {
           const Expr zeros = s.Run<"logical_not">({s.input(0)});
           return s.Run<"logical_not">({AnyOf(s, zeros)});
         },
     .samples = kShortSamples},
};

}  // namespace

std::span<const Row> ReductionRows() { return kRows; }

}  // namespace tensorplug
