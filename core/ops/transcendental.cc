// Exponentials, logarithms, and circular and hyperbolic functions.

#include <numbers>

#include "core/ops/host_scalars.h"
#include "core/ops/map.h"

namespace tensorplug {
namespace {

constexpr OpDef Function(const char* signature, const char* doc,
                         Expr (*rule)(const Backward&),
                         Reads reads = kReadsOwnInput,
                         Category accepts = kInexact) {
  return Map(signature, doc,
             {.accepts = accepts,
              .dtype = Floating,
              .derivative = {.rule = rule, .reads = reads, .wide = true},
              .tolerance = kApproximate});
}

constexpr OpDef FunctionOfTwo(const char* signature, const char* doc,
                              Expr (*rule)(const Backward&),
                              uint32_t traits = 0) {
  OpDef def = Function(signature, doc, rule, kReadsInputs, kFloats);
  def.dtype = Arithmetic<Floating>;
  def.traits = traits;
  return def;
}

template <OpName Slope>
Expr Times(const Backward& b) {
  return b.Times(b.Run<Slope>({b.own()}));
}

// 1 - x * x, without the cancellation near 1.
Expr Complement(const Expr& x) { return (1 - x) * (1 + x); }

Expr AsinBackward(const Backward& b) {
  return b.Over(b.Run<"sqrt">({Complement(b.own())}));
}

// sqrt(x * x + 1), without overflow.
Expr AsinhBackward(const Backward& b) {
  const Expr x = b.own();
  return b.Over(IsComplex(x) ? b.Run<"cosh">({b.Again({x})})
                             : b.Run<"hypot">({x, 1}));
}

Expr AcoshBackward(const Backward& b) {
  return b.Over(b.Run<"sqrt">({b.own() - 1}) * b.Run<"sqrt">({b.own() + 1}));
}

Expr ErfBackward(const Backward& b) {
  return b.Times(b.Run<"exp">({-b.own() * b.own()}) *
                 (2 * std::numbers::inv_sqrtpi));
}

// The point (own, other) is `scale` times one whose greater coordinate is 1 in
// magnitude, so that squares neither overflow nor vanish. The origin stays.
struct ScaledPoint {
  explicit ScaledPoint(const Backward& b) {
    const Expr size = b.Run<"stop_gradient">({b.Run<"maximum">(
        {b.Run<"abs">({b.own()}), b.Run<"abs">({b.other()})})});
    scale = b.Where(size == 0, 1, size);
    const auto scaled = [&](const Expr& x) {
      return b.Where(b.Run<"isinf">({x}), b.Run<"sign">({x}), x / scale);
    };
    own = scaled(b.own());
    other = scaled(b.other());
    square = b.Where(size == 0, 1, own * own + other * other);
  }

  Expr scale;
  Expr own;
  Expr other;
  Expr square;  // Of its distance from the origin, or 1 there.
};

Expr Atan2Backward(const Backward& b) {
  const ScaledPoint point(b);
  const Expr slope = point.other / point.square / point.scale;
  return b.Times(b.wrt == 0 ? slope : -slope);
}

Expr HypotBackward(const Backward& b) {
  const ScaledPoint point(b);
  return b.Times(point.own / b.Run<"sqrt">({point.square}));
}

// The logistic function of the inputs' difference. The result is not used,
// since rounding it loses that difference.
Expr LogAddExpBackward(const Backward& b) {
  const Expr same_infinity = (b.own() == b.other()) & b.Run<"isinf">({b.own()});
  const Expr lead = b.Where(same_infinity, 0, b.own() - b.other());
  const Expr behind = lead < 0;
  const Expr lesser = b.Run<"exp">({b.Where(behind, lead, -lead)});
  return b.Times(b.Where(behind, lesser, 1) / (1 + lesser));
}

constexpr OpDef kTranscendental[] = {
    Function(
        "exp(x, /)", "e to the power x.",
        [](const Backward& b) { return b.Times(b.result()); }, kReadsResults),
    Function("expm1(x, /)", "exp(x) - 1, accurate near 0.", Times<"exp">),
    Function("log(x, /)", "The natural logarithm.",
             [](const Backward& b) { return b.Over(b.own()); }),
    Function("log1p(x, /)", "log(1 + x), accurate near 0.",
             [](const Backward& b) { return b.Over(1 + b.own()); }),
    Function(
        "log2(x, /)", "The logarithm to base 2.",
        [](const Backward& b) { return b.Over(b.own() * std::numbers::ln2); }),
    Function(
        "log10(x, /)", "The logarithm to base 10.",
        [](const Backward& b) { return b.Over(b.own() * std::numbers::ln10); }),
    Function("sin(x, /)", "The sine.", Times<"cos">),
    Function("cos(x, /)", "The cosine.",
             [](const Backward& b) { return -Times<"sin">(b); }),
    Function(
        "tan(x, /)", "The tangent.",
        [](const Backward& b) { return b.Times(1 + b.result() * b.result()); },
        kReadsResults),
    Function("asin(x, /)", "The inverse sine.", AsinBackward),
    Function("acos(x, /)", "The inverse cosine.",
             [](const Backward& b) { return -AsinBackward(b); }),
    Function("atan(x, /)", "The inverse tangent.",
             [](const Backward& b) { return b.Over(1 + b.own() * b.own()); }),
    Function("sinh(x, /)", "The hyperbolic sine.", Times<"cosh">),
    Function("cosh(x, /)", "The hyperbolic cosine.", Times<"sinh">),
    Function(
        "tanh(x, /)", "The hyperbolic tangent.",
        [](const Backward& b) { return b.Times(Complement(b.result())); },
        kReadsResults),
    Function("asinh(x, /)", "The inverse hyperbolic sine.", AsinhBackward),
    Function("acosh(x, /)", "The inverse hyperbolic cosine.", AcoshBackward),
    Function("atanh(x, /)", "The inverse hyperbolic tangent.",
             [](const Backward& b) { return b.Over(Complement(b.own())); }),
    Function("erf(x, /)", "The error function.", ErfBackward, kReadsOwnInput,
             kFloats),
    FunctionOfTwo("atan2(x1, x2, /)", "The angle of the point (x2, x1).",
                  Atan2Backward),
    FunctionOfTwo("hypot(x1, x2, /)",
                  "sqrt(x1 * x1 + x2 * x2), without overflow.", HypotBackward),
    FunctionOfTwo("logaddexp(x1, x2, /)",
                  "log(exp(x1) + exp(x2)), without overflow.",
                  LogAddExpBackward, TP_TRAIT_ABSOLUTE_BELOW_ONE),
};

}  // namespace

std::span<const OpDef> TranscendentalOps() { return kTranscendental; }

}  // namespace tensorplug
