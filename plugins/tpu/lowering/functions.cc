// Transcendental functions. Where XLA's own is further off than our tolerance
// allows, the row builds it from others.

#include <cmath>
#include <numbers>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

// Past this, exp(-x) is lost beside exp(x) in every dtype.
constexpr int kLarge = 20;

// Corrects `logarithm`, which is XLA's logarithm of `of`. In float64, XLA uses
// its approximation of log1p below the range that it was made for, also within
// a complex logarithm. In that range, a plain log is accurate.
Value Corrected(const Value& logarithm, const Value& of) {
  if (of.dtype == kFloat64) {
    return Select(logarithm < -0.25, Map("log", of), logarithm);
  }
  const Value real = Real(logarithm);
  return Complex(Select(real < -0.125, Map("log", Abs(of)), real),
                 Imag(logarithm));
}

Value Log(const Value& x) {
  const Value y = Map("log", x);
  return x.dtype.bits == 128 ? Corrected(y, x) : y;
}

Value Log1p(const Value& x) {
  const Value y = Map("log_plus_one", x);
  return PartOf(x.dtype) == kFloat64 ? Corrected(y, x + 1) : y;
}

template <int kBase>
Value Logarithm(const Node& n) {
  const double scale = std::log(kBase);
  const Value y = Log(n[0]);
  if (!Is(y.dtype, kComplexes)) {
    // At a power of the base, the quotient can fall just short of the exponent.
    const Value near = y / scale;
    const Value whole = Map("round_nearest_even", near);
    return Select(Map("power", Like(y, kBase), whole) == n[0], whole, near);
  }
  // Part by part, since a complex product makes NaN of an infinite logarithm.
  const Value real = Real(y) / scale;
  return Complex(real, Imag(y) / scale);
}

Value Atanh(const Value& x) {
  if (x.dtype != kFloat64) return Map("chlo.atanh", x);
  return (Log1p(x) - Log1p(-x)) * 0.5;
}

// XLA's asin halves x on the way, which flushes the least normal numbers to
// zero.
Value Asin(const Node& n) {
  const Value& x = n[0];
  if (Is(x.dtype, kComplexes)) return Map("chlo.asin", x);
  return Map("atan2", x, Map("sqrt", (Like(x, 1) - x) * (x + 1)));
}

// exp(|x|) / 2, without overflow on the way. XLA's sinh and cosh subtract
// log(2) from x instead, and the exponential magnifies that rounding.
Value HalfExp(const Value& x) {
  const Value root = Map("exponential", Abs(x) * 0.5);
  return root * 0.5 * root;
}

Value RealSinh(const Value& x) {
  const Value t = Map("exponential_minus_one", Abs(x));
  return CopySign(Select(Abs(x) < kLarge, (t + t / (t + 1)) * 0.5, HalfExp(x)),
                  x);
}

Value RealCosh(const Value& x) {
  const Value half = HalfExp(x);
  return half + Like(x, 0.25) / half;
}

// XLA's complex functions subtract exponentials, which cancel near an axis.
// This is along * cos(y) + i * across * sin(y), for the imaginary part y of z.
Value CosSinForm(const Value& along, const Value& across, const Value& z) {
  const Value angle = Imag(z);
  // Zero stays zero, even beside an overflow.
  return Complex(along * Map("cosine", angle),
                 Select(angle == 0, angle, across * Map("sine", angle)));
}

Value Sinh(const Value& z) {
  if (!Is(z.dtype, kComplexes)) return RealSinh(z);
  return CosSinForm(RealSinh(Real(z)), RealCosh(Real(z)), z);
}

Value Cosh(const Value& z) {
  if (!Is(z.dtype, kComplexes)) return RealCosh(z);
  return CosSinForm(RealCosh(Real(z)), RealSinh(Real(z)), z);
}

// Kahan's form, all of whose sums are of positive terms.
Value Tanh(const Value& z) {
  if (!Is(z.dtype, kComplexes)) return Map("tanh", z);
  const Value x = Real(z);
  const Value sinh = RealSinh(x);
  const Value tan = Map("chlo.tan", Imag(z));
  const Value scaled = (tan * tan + 1) * sinh;
  const Value divisor = scaled * sinh + 1;
  return Complex(
      Select(Abs(x) > kLarge, Map("sign", x), scaled * RealCosh(x) / divisor),
      tan / divisor);
}

Value TimesI(const Value& z) { return Complex(-Imag(z), Real(z)); }

Value Sin(const Value& z) {
  return Is(z.dtype, kComplexes) ? -TimesI(Sinh(TimesI(z))) : Map("sine", z);
}

Value Cos(const Value& z) {
  return Is(z.dtype, kComplexes) ? Cosh(TimesI(z)) : Map("cosine", z);
}

Value Tan(const Value& z) {
  return Is(z.dtype, kComplexes) ? -TimesI(Tanh(TimesI(z)))
                                 : Map("chlo.tan", z);
}

// XLA's erf stops just short of 1 and -1. With it, x * (1 + erf(x)) would not
// fall to zero for a very negative x.
Value Erf(const Node& n) {
  const Value& x = n[0];
  return Select(Abs(x) > (x.dtype == kFloat64 ? 6 : 4), Map("sign", x),
                Map("chlo.erf", x));
}

Value Hypot(const Node& n) {
  const Value a = Abs(n[0]);
  const Value b = Abs(n[1]);
  const Value larger = Map("maximum", a, b);
  const Value ratio = Map("minimum", a, b) / larger;
  const Value y = larger * Map("sqrt", ratio * ratio + 1);
  return Select(IsInf(a) | IsInf(b), Like(y, HUGE_VAL),
                Select(larger == 0, larger, y));
}

Value LogAddExp(const Node& n) {
  const Value rest = Map("log_plus_one", Map("exponential", -Abs(n[0] - n[1])));
  // Equal infinities have no difference.
  return Map("maximum", n[0], n[1]) +
         Select(n[0] == n[1], Like(rest, std::numbers::ln2), rest);
}

template <Value (*kFunction)(const Value&)>
Value Unary(const Node& n) {
  return kFunction(n[0]);
}

constexpr Lowering kFunctions[] = {
    Function("sqrt", kInexact, "sqrt"),
    Function("exp", kInexact, "exponential"),
    Function("expm1", kInexact, "exponential_minus_one"),
    Formula("log", kInexact, Unary<Log>),
    Formula("log1p", kInexact, Unary<Log1p>),
    Formula("log2", kInexact, Logarithm<2>),
    Formula("log10", kInexact, Logarithm<10>),
    Formula("sin", kInexact, Unary<Sin>),
    Formula("cos", kInexact, Unary<Cos>),
    Formula("tan", kInexact, Unary<Tan>),
    Formula("asin", kInexact, Asin),
    Function("acos", kInexact, "chlo.acos"),
    Function("atan", kInexact, "chlo.atan"),
    Formula("sinh", kInexact, Unary<Sinh>),
    Formula("cosh", kInexact, Unary<Cosh>),
    Formula("tanh", kInexact, Unary<Tanh>),
    Function("asinh", kInexact, "chlo.asinh"),
    Function("acosh", kInexact, "chlo.acosh"),
    Formula("atanh", kInexact, Unary<Atanh>),
    Formula("erf", kFloats, Erf),
    Function("nn.sigmoid", kFloats, "logistic"),
    Formula("atan2", kFloats,
            [](const Node& n) {
              return Map("atan2", Flushed(n[0]), Flushed(n[1]));
            }),
    Formula("hypot", kFloats, Hypot),
    Formula("logaddexp", kFloats, LogAddExp),
};

}  // namespace

std::span<const Lowering> FunctionLowerings() { return kFunctions; }

}  // namespace tp::tpu
