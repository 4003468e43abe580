// Transcendental functions on vectors of float32 or float64, right over the
// whole range, special values included, unless they say otherwise. The
// polynomials are minimax or Chebyshev fits, lowest power first.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MATH_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MATH_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MATH_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MATH_INL_H_
#endif

#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "hwy/highway.h"
#include "plugins/cpu/simd/arithmetic.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;
template <typename T>
inline constexpr hn::ScalableTag<T> kTagOf;
template <typename T>
inline constexpr int64_t kLanesOf = hn::MaxLanes(kTagOf<T>);

using Floats = VectorOf<float>;
using Doubles = VectorOf<double>;
template <typename V>
using MaskOf = hn::Mask<hn::DFromV<V>>;

// What a function gives if it leaves rare arguments to slower code.
template <typename V>
struct Partial {
  V value;
  MaskOf<V> missed;  // The lanes in which `value` may be wrong.
};

// `single` for vectors of float32, and `other` for those of float64.
template <typename V>
constexpr double ByPrecision(double single, double other) {
  return std::is_same_v<V, Floats> ? single : other;
}

template <typename V = Floats>
HWY_INLINE V Splat(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

template <typename V, typename... Rest>
HWY_INLINE V Polynomial(V x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat<V>(first);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat<V>(first));
  }
}

// Keeps a NaN, which Min does only on x86, and only as its second operand.
template <typename V>
HWY_INLINE V AtMost(V x, double limit) {
  if constexpr (HWY_ARCH_X86) return hn::Min(Splat<V>(limit), x);
  return hn::IfThenElse(x > Splat<V>(limit), Splat<V>(limit), x);
}

template <typename V>
HWY_INLINE V AtLeast(V x, double limit) {
  if constexpr (HWY_ARCH_X86) return hn::Max(Splat<V>(limit), x);
  return hn::IfThenElse(x < Splat<V>(limit), Splat<V>(limit), x);
}

// Adding this leaves the nearest integer in the low bits.
template <typename V>
inline constexpr double kRounder = ByPrecision<V>(0x1.8p23, 0x1.8p52);

// The power of two whose biased exponent is the low bits of x << kShift.
template <int kShift = 0, typename V>
HWY_INLINE V ToExponent(V x) {
  constexpr hn::RebindToUnsigned<hn::DFromV<V>> kBits;
  constexpr int kMantissa = std::numeric_limits<hn::TFromV<V>>::digits - 1;
  return hn::BitCast(hn::DFromV<V>(),
                     hn::ShiftLeft<kMantissa + kShift>(hn::BitCast(kBits, x)));
}

// ln 2 in two parts, the first so short that its product with an exponent is
// exact.
template <typename V>
inline constexpr double kLn2High = ByPrecision<V>(0x1.62e4p-1, 0x1.62e42feep-1);
template <typename V>
inline constexpr double kLn2Low =
    ByPrecision<V>(1.4286068e-6, 0x1.a39ef35793c76p-33);

// e^x * 2^shift as e^rest * power, if that power of two is a normal number.
template <typename V>
struct Exponential {
  HWY_INLINE explicit Exponential(V x, V shift = Splat<V>(0)) {
    const V rounder = Splat<V>(kRounder<V> + ByPrecision<V>(127, 1023)) + shift;
    const V sum = hn::MulAdd(x, Splat<V>(std::numbers::log2e), rounder);
    const V n = sum - rounder;
    rest = hn::NegMulAdd(n, Splat<V>(kLn2Low<V>),
                         hn::NegMulAdd(n, Splat<V>(kLn2High<V>), x));
    power = ToExponent(sum);
  }

  // (e^rest - 1 - rest) / rest^2.
  HWY_INLINE V Curvature() const {
    if constexpr (std::is_same_v<V, Floats>) {
      return Polynomial(rest, 0.49999994, 0.16666521, 0.04166839, 0.008368735,
                        0.0013814559);
    } else {
      return Polynomial(rest, 0.5, 0.1666666666666667, 0.04166666666666667,
                        0.008333333333326136, 0.001388888888888375,
                        0.00019841269874815834, 2.480158732554432e-05,
                        2.7557255406285044e-06, 2.7557273647451087e-07,
                        2.5105214474751413e-08, 2.0914685161418067e-09);
    }
  }
  HWY_INLINE V Mantissa() const {
    const V one = Splat<V>(1);
    return hn::MulAdd(hn::MulAdd(Curvature(), rest, one), rest, one);
  }
  HWY_INLINE V Value() const { return Mantissa() * power; }

  V rest;
  V power;
};

// What RaisedExp multiplies by, so that nothing it gives is subnormal.
inline constexpr double kRaised = 0x1p64;

// e^x * kRaised, for x up to 40. What would underflow in any case is zero, as
// many processors are slow to compute it, and masked attention scores all do.
template <typename V>
HWY_INLINE V RaisedExp(V x) {
  return hn::IfThenZeroElse(x < Splat<V>(ByPrecision<V>(-104, -746)),
                            Exponential<V>(x, Splat<V>(64)).Value());
}

template <typename V>
HWY_INLINE V Exp(V x) {
  x = AtMost(x, ByPrecision<V>(89, 710));
  // A second factor reaches the subnormals and infinity.
  const auto negative = x < Splat<V>(0);
  const V shift = hn::IfThenElse(negative, Splat<V>(64), Splat<V>(-64));
  const V shifted = hn::IfThenZeroElse(x < Splat<V>(ByPrecision<V>(-104, -746)),
                                       Exponential<V>(x, shift).Value());
  return shifted *
         hn::IfThenElse(negative, Splat<V>(1 / kRaised), Splat<V>(kRaised));
}

// With |x| = n ln 2 + r, t = tanh(r) and h = 4^n / 2, it is
// 1 - (1 - t) / (h + 1/2 + (h - 1/2) t), or just t if n is 0.
template <typename V>
HWY_INLINE V Tanh(V x) {
  const V a = AtMost(hn::Abs(x), ByPrecision<V>(10, 20));
  const V n = hn::Floor(a * Splat<V>(std::numbers::log2e));
  const V r = hn::NegMulAdd(n, Splat<V>(std::numbers::ln2), a);
  const V square = r * r;
  V slope;
  if constexpr (std::is_same_v<V, Floats>) {
    slope = Polynomial(square, -0.3333333, 0.13333257, -0.053949486, 0.02169802,
                       -0.008136185, 0.0020812873);
  } else {
    slope = Polynomial(
        square, -0.3333333333333333, 0.1333333333333321, -0.05396825396811063,
        0.02186948852955819, -0.008863235371734364, 0.003592125772385587,
        -0.0014558134936180761, 0.0005898974775690181, -0.00023857084245790055,
        9.52451749412373e-05, -3.581833262178261e-05, 1.1057154210071849e-05,
        -1.977563721175457e-06);
  }
  const V t = hn::MulAdd(slope, square * r, r);
  const V h =
      ToExponent<1>(n + Splat<V>(kRounder<V> + ByPrecision<V>(63, 511)));
  const V one = Splat<V>(1);
  const V half = Splat<V>(0.5);
  const V far = one - (one - t) / hn::MulAdd(h - half, t, h + half);
  return hn::CopySignToAbs(hn::IfThenElse(n < one, t, far), x);
}

HWY_INLINE Floats Erf(Floats x) {
  const Floats a = AtMost(hn::Abs(x), 4);
  const Floats near = hn::MulAdd(
      Polynomial(a * a, 0.12837917, -0.37612626, 0.112835854, -0.026853813,
                 0.005188329, -0.00080102053, 7.8538964e-05),
      a, a);
  const Floats log_erfc =
      Polynomial(a - Splat(1), -1.8496056, -2.6389668, -0.8431183, -0.041500688,
                 0.009890893, -0.0018261635, 0.00018557407);
  const Floats far = Splat(1) - Exponential<Floats>(log_erfc).Value();
  return hn::CopySignToAbs(hn::IfThenElse(a < Splat(1), near, far), x);
}

// The normal distribution's tail beyond |x| is exp(-x^2 / 2) times a smooth
// function of 1 / (1 + |x| / 4), which keeps its relative accuracy far out.
HWY_INLINE Floats Gelu(Floats x) {
  constexpr double kUnit = 1 / kRaised;
  x = AtLeast(x, kGeluFloor);
  const Floats t = Splat(4) / (hn::Abs(x) + Splat(4));
  const Floats tail =
      RaisedExp(Splat(-0.5) * x * x) * t *
      Polynomial(t, 0.09979283 * kUnit, 0.09859324 * kUnit, 0.1032181 * kUnit,
                 0.034940835 * kUnit, 0.19713587 * kUnit, -0.1992154 * kUnit,
                 0.2904705 * kUnit, -0.15011087 * kUnit, 0.02517484 * kUnit);
  return x * hn::IfThenElse(x < Splat(0), tail, Splat(1) - tail);
}

HWY_INLINE Floats GeluTanh(Floats x) {
  x = AtLeast(x, kGeluFloor);
  return x / (Splat(1) + Exp(x * Polynomial(x * x, -kGeluLinear, -kGeluCubic)));
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
