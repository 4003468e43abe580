// Exponentials, logarithms, and circular and hyperbolic functions.

#include <numbers>

#include "core/ops/map.h"

namespace tensorplug {
namespace {

constexpr OpDef Function(const char* signature, const char* doc,
                         Expr (*rule)(const Backward&),
                         Reads reads = kReadsOwnInput,
                         Category accepts = kInexact, uint32_t traits = 0) {
  return Map(signature, doc,
             {.accepts = accepts,
              .dtype = Floating,
              .derivative = {rule, reads},
              .tolerance = kApproximate,
              .traits = traits});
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

Expr AcoshBackward(const Backward& b) {
  return b.Over(b.Run<"sqrt">({b.own() - 1}) * b.Run<"sqrt">({b.own() + 1}));
}

Expr ErfBackward(const Backward& b) {
  return b.Times(b.Run<"exp">({-b.own() * b.own()}) *
                 (2 * std::numbers::inv_sqrtpi));
}

// `x`, with 1 where it is 0, as the divisor of something that is 0 there too.
Expr Divisor(const Scope& s, const Expr& x) { return s.Where(x == 0, 1, x); }

Expr Atan2Backward(const Backward& b) {
  const Expr radius = Divisor(b, b.Run<"hypot">({b.own(), b.other()}));
  const Expr slope = b.other() / radius / radius;
  return b.Times(b.wrt == 0 ? slope : -slope);
}

Expr HypotBackward(const Backward& b) {
  return b.Times(b.own() / Divisor(b, b.result()));
}

// Infinities that are equal have no difference to take.
Expr LogAddExpBackward(const Backward& b) {
  const Expr gap = b.Where(b.own() == b.result(), 0, b.own() - b.result());
  return b.Times(b.Run<"exp">({gap}));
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
    Function(
        "asinh(x, /)", "The inverse hyperbolic sine.",
        [](const Backward& b) { return b.Over(b.Run<"cosh">({b.result()})); },
        kReadsResults),
    Function("acosh(x, /)", "The inverse hyperbolic cosine.", AcoshBackward),
    Function("atanh(x, /)", "The inverse hyperbolic tangent.",
             [](const Backward& b) { return b.Over(Complement(b.own())); }),
    Function("erf(x, /)", "The error function.", ErfBackward, kReadsOwnInput,
             kFloats),
    Function("atan2(x1, x2, /)", "The angle of the point (x2, x1).",
             Atan2Backward, kReadsInputs, kFloats),
    Function("hypot(x1, x2, /)", "sqrt(x1 * x1 + x2 * x2), without overflow.",
             HypotBackward, kReadsOwnInput | kReadsResults, kFloats),
    Function("logaddexp(x1, x2, /)",
             "log(exp(x1) + exp(x2)), without overflow.", LogAddExpBackward,
             kReadsOwnInput | kReadsResults, kFloats,
             TP_TRAIT_ABSOLUTE_BELOW_ONE),
};

}  // namespace

std::span<const OpDef> TranscendentalOps() { return kTranscendental; }

}  // namespace tensorplug
