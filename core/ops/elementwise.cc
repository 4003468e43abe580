// Arithmetic on each element.

#include <limits>

#include "core/ops/host_scalars.h"
#include "core/ops/map.h"
#include "core/tensor/scalar.h"

namespace tensorplug {
namespace {

constexpr OpDef Rounding(const char* signature, const char* doc,
                         Category accepts = kOrdered) {
  return Map(signature, doc,
             {.accepts = accepts,
              .decompose =
                  [](const Scope& s) {
                    return CategoryOf(s.call.dtype()) >= kFloats ? Declined()
                                                                 : Unchanged(s);
                  },
              .derivative = kZeroDerivative});
}

// Equal operands share the cotangent.
template <OpName Wins>
constexpr OpDef Extreme(const char* signature, const char* doc) {
  const auto rule = [](const Backward& b) {
    const Expr g = b.cotangent();
    return b.Where(b.Run<Wins>({b.own(), b.other()}), g,
                   b.Where(b.own() == b.other(), g * 0.5, 0));
  };
  return Map(signature, doc,
             {.accepts = kOrdered,
              .derivative = {rule, kReadsInputs},
              .traits = TP_TRAIT_EITHER_ZERO});
}

// A complex sign moves only at right angles to itself.
Expr SignBackward(const Backward& b) {
  if (!IsComplex(b.own())) return {};
  const Expr unit = b.Run<"sign">({b.own()});
  const Expr length = b.Run<"abs">({b.own()});
  const Expr across = b.cotangent() - unit * b.Run<"real">({b.Times(unit)});
  return b.Where(length == 0, 0, across / b.Where(length == 0, 1, length));
}

Expr DivideBackward(const Backward& b) {
  const Expr share = b.Over(b.input(1));
  return b.wrt == 0 ? share : share * b.Conj(-(b.operand(0) / b.input(1)));
}

Expr RemainderBackward(const Backward& b) {
  if (b.wrt == 0) return b.cotangent();
  return b.Times(-b.Run<"floor_divide">({b.input(0), b.input(1)}));
}

// Wherever the formula would give 0 * infinity, the base becomes 1 or the
// exponent finite.
Expr PowBackward(const Backward& b) {
  const Expr base = b.operand(0);
  const Expr exponent = b.operand(1);
  if (b.wrt == 1) {
    const Expr power = b.Again({base, exponent});
    return b.Times(
        power * b.Run<"log">({b.Where((base == 0) | (power == 0), 1, base)}));
  }
  const Expr safe = b.Where((base == 0) & (exponent == 0), 1, base);
  const double most = exponent.dtype() == kFloat64
                          ? std::numeric_limits<double>::max()
                          : std::numeric_limits<float>::max();
  const Expr finite =
      IsComplex(exponent) ? exponent : b.Run<"clip">({exponent, -most, most});
  return b.Times(finite * b.Again({safe, exponent - 1}));
}

// A host squares integers much faster than it raises them.
Status PowDtype(Call& call) {
  TP_RETURN_IF_ERROR(Arithmetic(call));
  const Tensor& exponent = call.input(1);
  if (call.device->is_host() && CategoryOf(call.dtype()) == kIntegers &&
      !call.input(0).is_scalar() && call.input(0).dtype == call.dtype() &&
      exponent.is_scalar() && RealPart(exponent) == 2) {
    call.rewrite = [](const Scope& s) { return s.Run<"square">({s.input(0)}); };
  }
  return OkStatus();
}

Expr CopysignBackward(const Backward& b) {
  const Expr kept =
      b.Run<"signbit">({b.input(0)}) == b.Run<"signbit">({b.input(1)});
  return b.Where(kept, b.cotangent(), -b.cotangent());
}

// A float keeps its dtype. A scalar bound that no integer of the dtype could
// pass is dropped.
Status ClipDtype(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  const Tensor& x = call.input(0);
  if (!x.is_scalar() && CategoryOf(x.dtype) == CategoryOf(call.dtype()) &&
      CategoryOf(x.dtype) == kFloats) {
    return LikeFirst(call);
  }
  for (const size_t i : {1, 2}) {
    const TpTensor* bound = call.inputs[i];
    if (bound != nullptr && bound->device == nullptr &&
        !ScalarFits(*bound, call.dtype()) &&
        (RealPart(*bound) < 0) == (i == 1)) {
      call.inputs[i] = nullptr;
    }
  }
  return OkStatus();
}

Expr Clip(const Scope& s) {
  Expr x = s.input(0);
  if (s.has(1)) x = s.Run<"maximum">({x, s.input(1)});
  if (s.has(2)) x = s.Run<"minimum">({x, s.input(2)});
  return s.has(1) || s.has(2) ? x : s.Fresh(x);
}

constexpr OpDef kElementwise[] = {
    Map("abs(x, /)", "The absolute value.",
        {.accepts = kNumeric,
         .dtype = WithRealResult<Promoted>,
         .derivative = {[](const Backward& b) {
                          return b.cotangent() * b.Run<"sign">({b.own()});
                        },
                        kReadsOwnInput},
         .traits = TP_TRAIT_ROUNDS_COMPLEX}),
    Map("negative(x, /)", "-x.",
        {.accepts = kNumeric, .derivative = kSelfAdjoint}),
    Map("positive(x, /)", "+x.",
        {.accepts = kNumeric,
         .decompose = Unchanged,
         .identity = SameValue,
         .derivative = kPassThrough}),
    Map("sign(x, /)", "x / abs(x), or 0 if x is 0; NaN stays.",
        {.accepts = kNumeric,
         .derivative = {SignBackward, kReadsOwnInput},
         .traits = TP_TRAIT_EITHER_ZERO | TP_TRAIT_ROUNDS_COMPLEX}),
    Map("square(x, /)", "x * x.",
        {.accepts = kNumeric,
         .decompose = [](const Scope& s) { return s.input(0) * s.input(0); },
         .derivative = {[](const Backward& b) { return b.Times(2 * b.own()); },
                        kReadsOwnInput},
         .traits = TP_TRAIT_ROUNDS_COMPLEX}),
    Map("reciprocal(x, /)", "1 / x.",
        {.accepts = kInexact,
         .dtype = Fractional,
         .decompose = [](const Scope& s) { return 1 / s.input(0); },
         .tolerance = 2}),
    Map("sqrt(x, /)", "The square root.",
        {.accepts = kInexact,
         .dtype = Floating,
         .derivative = {[](const Backward& b) {
                          return b.Over(2 * b.result());
                        },
                        kReadsResults},
         .tolerance = 2}),
    Rounding("floor(x, /)", "The greatest integer not above x."),
    Rounding("ceil(x, /)", "The least integer not below x."),
    Rounding("trunc(x, /)", "x without its fraction."),
    Rounding("round(x, /)", "The nearest integer; ties go to the even one.",
             kComputed),

    Map("add(x1, x2, /)", "x1 + x2.",
        {.accepts = kComputed,
         .dtype = Arithmetic<>,
         .derivative = kPassThrough}),
    Map("subtract(x1, x2, /)", "x1 - x2.",
        {.accepts = kNumeric,
         .dtype = Arithmetic<>,
         .derivative = {[](const Backward& b) {
                          return b.wrt == 0 ? b.cotangent() : -b.cotangent();
                        },
                        kReadsNothing}}),
    Map("multiply(x1, x2, /)", "x1 * x2.",
        {.accepts = kComputed,
         .dtype = Arithmetic<>,
         .derivative = {[](const Backward& b) { return b.Times(b.other()); },
                        kReadsOtherInputs},
         .traits = TP_TRAIT_ROUNDS_COMPLEX}),
    Map("divide(x1, x2, /)", "x1 / x2.",
        {.accepts = kInexact,
         .dtype = Arithmetic<Fractional>,
         .derivative = {.rule = DivideBackward,
                        .reads = kReadsInputs,
                        .wide = true},
         .tolerance = 2}),
    Map("floor_divide(x1, x2, /)",
        "x1 / x2 rounded down; an integer divided by 0 gives 0.",
        {.accepts = kNumbers,
         .dtype = Arithmetic<>,
         .derivative = kZeroDerivative,
         .tolerance = 2}),
    Map("remainder(x1, x2, /)",
        "What floor_divide leaves, with the sign of x2.",
        {.accepts = kNumbers,
         .dtype = Arithmetic<>,
         .derivative = {RemainderBackward, kReadsInputs},
         .tolerance = 2}),
    Map("pow(x1, x2, /)",
        "x1 to the power x2; an integer exponent must not be negative.",
        {.accepts = kNumeric,
         .dtype = PowDtype,
         .derivative = {.rule = PowBackward,
                        .reads = kReadsInputs,
                        .wide = true},
         .tolerance = 2 * kApproximate}),
    Extreme<"greater">("maximum(x1, x2, /)", "The greater of the two, or NaN."),
    Extreme<"less">("minimum(x1, x2, /)", "The lesser of the two, or NaN."),
    Map("copysign(x1, x2, /)", "The magnitude of x1 with the sign of x2.",
        {.accepts = kFloats,
         .dtype = Floating,
         .derivative = {CopysignBackward, kReadsInputs, 0b10}}),
    Map("nextafter(x1, x2, /)", "The float next to x1, towards x2.",
        {.accepts = kFloats,
         .dtype = Floating,
         .derivative = {PassThrough, kReadsNothing, 0b10},
         .traits = TP_TRAIT_OWN_PRECISION}),
    {.signature = "clip(x, /, min = None, max = None)",
     .doc = "x, but no less than min and no greater than max.",
     .accepts = kNumbers,
     .dtype = ClipDtype,
     .decompose = Clip,
     .samples = "[7] [7] [7]; [3, 5] [] None; [3, 5] None [5]; [4] None None; "
                "[0] [] []; [65537] [] [65537]",
     .traits = TP_TRAIT_EITHER_ZERO},
};

}  // namespace

std::span<const OpDef> ElementwiseOps() { return kElementwise; }

}  // namespace tensorplug
