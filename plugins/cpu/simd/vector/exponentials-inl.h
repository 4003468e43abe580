// Functions that are made from an exponential of more than a float's precision.
// Each polynomial is a weighted minimax fit of the expression named above it.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_EXPONENTIALS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_EXPONENTIALS_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_EXPONENTIALS_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_EXPONENTIALS_INL_H_
#endif

#include <numbers>
#include <type_traits>

#include "hwy/highway.h"
#include "plugins/cpu/simd/vector/math-inl.h"
#include "plugins/cpu/simd/vector/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

// Up to this magnitude, e^x and e^-x / 2 are normal numbers.
template <typename V>
inline constexpr double kMaxExponent = ByPrecision<V>(86, 707);

// x as n ln 2 + rest.
template <typename V>
struct Octaves {
  HWY_INLINE explicit Octaves(V x, V low = Splat<V>(-0.0)) {
    const V rounder = Splat<V>(kRounder<V> + ByPrecision<V>(127, 1023));
    biased = hn::MulAdd(x, Splat<V>(std::numbers::log2e), rounder);
    const V n = biased - rounder;
    rest = OrderedSum(hn::NegMulAdd(n, Splat<V>(kLn2High<V>), x),
                      hn::MulAdd(n, Splat<V>(-kLn2Low<V>), low));
  }

  // 2^n.
  HWY_INLINE V Power() const { return ToExponent(biased); }

  // e^rest - 1 - rest.high.
  HWY_INLINE V Tail() const {
    const V r = rest.high;
    V curve;  // (e^r - 1 - r) / r^2.
    if constexpr (std::is_same_v<V, Floats>) {
      curve = Polynomial(r, 0.5, 0.16666667, 0.041666478, 0.008333189,
                         0.0013933715, 0.00019961018);
    } else {
      curve = Polynomial(r, 0.5, 0.16666666666666677, 0.041666666666666685,
                         0.008333333333321431, 0.0013888888888872926,
                         0.0001984126988662278, 2.4801587350505348e-05,
                         2.755724370735955e-06, 2.7557250316086e-07,
                         2.5109214469311577e-08, 2.0922326120600484e-09);
    }
    return hn::MulAdd(r, hn::MulAdd(r, curve, rest.low), rest.low);
  }

  // e^rest.
  HWY_INLINE Pair<V> Mantissa() const {
    const auto [high, low] = OrderedSum(Splat<V>(1), rest.high);
    return {high, low + Tail()};
  }

  HWY_INLINE V Value() const { return Mantissa().Rounded() * Power(); }

  V biased;  // Has the biased exponent of 2^n in its low bits.
  Pair<V> rest;
};

template <typename V>
HWY_INLINE Partial<V> Expm1(V x) {
  const Octaves<V> e(AtLeast(x, -40));
  const V power = e.Power();
  const auto [whole, lost] = Sum(power, Splat<V>(-1));
  const auto [high, low] = OrderedSum(whole, power * e.rest.high);
  const V y = high + hn::MulAdd(power, e.Tail(), low + lost);
  return {hn::CopySign(y, x), x > Splat<V>(kMaxExponent<V>)};
}

// With |x| = n ln 2 + r, it is A cosh r + B sinh r, where A and B are the sum
// and the difference of 2^n / 2 and 2^-n / 2, in one order or the other.
template <bool kSine, typename V>
HWY_INLINE Partial<V> Hyperbolic(V x) {
  const V a = hn::Abs(x);
  const Octaves<V> e(a);
  const V up = ToExponent(e.biased - Splat<V>(1));
  const V down =
      ToExponent(Splat<V>(2 * kRounder<V> + ByPrecision<V>(254, 2046)) -
                 e.biased - Splat<V>(1));
  const Pair<V> of_cosh = OrderedSum(up, kSine ? hn::Neg(down) : down);
  const Pair<V> of_sinh = OrderedSum(up, kSine ? down : hn::Neg(down));

  const V r = e.rest.high;
  const V z = r * r;
  V even;  // (cosh r - 1) / z.
  V odd;   // (sinh r / r - 1) / z.
  if constexpr (std::is_same_v<V, Floats>) {
    even = Polynomial(z, 0.5, 0.041666456, 0.0013935786);
    odd = Polynomial(z, 0.16666667, 0.008333191, 0.0001995928);
  } else {
    even = Polynomial(z, 0.5000000000000013, 0.04166666666651104,
                      0.001388888894810315, 2.480148884956008e-05,
                      2.763166400960816e-07);
    odd = Polynomial(z, 0.16666666666666677, 0.00833333333332141,
                     0.00019841269886707703, 2.755724359910511e-06,
                     2.5109258263320924e-08);
  }
  const auto [high, low] = ProductPlus(of_sinh.high, r, of_cosh.high);
  V tail = hn::MulAdd(of_sinh.low, r, of_cosh.low + low);
  tail = hn::MulAdd(of_sinh.high, hn::MulAdd(r * z, odd, e.rest.low), tail);
  const V y = high + hn::MulAdd(of_cosh.high * z, even, tail);
  return {kSine ? hn::CopySignToAbs(y, x) : y,
          a > Splat<V>(ByPrecision<V>(78, 685))};
}

// erfc(a) for a from 0 to 27, given -a^2. The polynomial is
// erfc(a) e^(a^2) (a + 1/2), which is so flat that rounding its argument does
// no harm.
HWY_INLINE Doubles Erfc(Doubles a, Pair<Doubles> exponent) {
  using V = Doubles;
  const V v = (a + a) / (a + Splat<V>(3)) - Splat<V>(1);
  const V flat = Polynomial(
      v, 0.6265040291348648, -0.06781055306229057, -0.02378114717672244,
      0.06482257935137811, -0.05963683170776699, 0.03415401367207669,
      -0.011885257457336911, 0.001264695906491727, 0.0009443451598548117,
      -0.00038991612149119056, -5.257977578706592e-05, 6.254959535396386e-05,
      2.474216252945916e-06, -1.0050011177785101e-05, -3.642068340755213e-07,
      1.7356606558278708e-06, 1.7524098113475589e-07, -3.077757992580065e-07,
      -6.633228350384195e-08, 5.096257653552508e-08, 1.680577996864039e-08,
      -7.368794313647983e-09, -2.043724691043094e-09, 1.1987020068982322e-09,
      -8.499997237645097e-11, -2.3540373578069293e-10);
  const Octaves<V> e(exponent.high, exponent.low);
  const Pair<V> mantissa = e.Mantissa();
  const auto [high, low] = Product(flat, mantissa.high);
  const Pair<V> scaled = {high, hn::MulAdd(flat, mantissa.low, low)};
  return Quotient(scaled, Sum(a, Splat<V>(0.5))).Rounded() * e.Power();
}

HWY_INLINE Doubles ErfOfDoubles(Doubles x) {
  using V = Doubles;
  const V a = AtMost(hn::Abs(x), 6);
  // erf(a) / a - 1.
  const V slope = Polynomial(
      a * a, 0.1283791670955126, -0.3761263890318388, 0.11283791670959031,
      -0.0268661706456739, 0.00522397762961684, -0.0008548327218986946,
      0.00012055338827273769, -1.4925763191424754e-05, 1.6463474758438754e-06,
      -1.6374661954260564e-07, 1.4813050669054584e-08, -1.193093027562697e-09,
      6.851128548719377e-11);
  const V far = Splat<V>(1) - Erfc(a, Product(hn::Neg(a), a));
  return hn::CopySign(
      hn::IfThenElse(a < Splat<V>(1), hn::MulAdd(slope, a, a), far), x);
}

HWY_INLINE Partial<Doubles> GeluOfDoubles(Doubles x) {
  using V = Doubles;
  constexpr double kFarthest = 37;  // Soon after, the tail is subnormal.
  const V a = AtMost(hn::Abs(x), kFarthest);
  const V tail = Splat<V>(0.5) * Erfc(a * Splat<V>(std::numbers::sqrt2 / 2),
                                      Product(Splat<V>(-0.5) * a, a));
  return {hn::IfThenElse(x > Splat<V>(0), hn::NegMulAdd(a, tail, x), x * tail),
          x < Splat<V>(-kFarthest)};
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
