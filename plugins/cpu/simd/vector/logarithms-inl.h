// Logarithms, and the functions that are made from them. Each polynomial is a
// weighted minimax fit of the expression named above it.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_LOGARITHMS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_LOGARITHMS_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_LOGARITHMS_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_LOGARITHMS_INL_H_
#endif

#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "hwy/highway.h"
#include "plugins/cpu/simd/vector/exponentials-inl.h"
#include "plugins/cpu/simd/vector/math-inl.h"
#include "plugins/cpu/simd/vector/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

// Below this, a number can be squared or inverted with room to spare.
template <typename V>
inline constexpr double kLarge = ByPrecision<V>(0x1p50, 0x1p480);

// A positive normal number as 2^k * mantissa, with the mantissa from `least` to
// twice that.
template <typename V>
struct Binade {
  HWY_INLINE explicit Binade(V x, double least = std::numbers::sqrt2 / 2) {
    constexpr hn::DFromV<V> kTag;
    constexpr hn::RebindToUnsigned<hn::DFromV<V>> kBits;
    constexpr int kMantissa = std::numeric_limits<hn::TFromV<V>>::digits - 1;
    const auto bits = [&](V y) HWY_ATTR { return hn::BitCast(kBits, y); };
    const auto one = bits(Splat<V>(1));
    const auto moved = bits(x) + (one - bits(Splat<V>(least)));
    const auto power = hn::And(moved, bits(Splat<V>(kInfinity)));
    mantissa = hn::BitCast(kTag, (bits(x) + one) - power);
    inverse_power = hn::BitCast(kTag, (one + one) - power);
    const auto biased =
        hn::Or(hn::ShiftRight<kMantissa>(moved), bits(Splat<V>(kRounder<V>)));
    k = hn::BitCast(kTag, biased) -
        Splat<V>(kRounder<V> + ByPrecision<V>(127, 1023));
  }

  V k;
  V mantissa;
  V inverse_power;  // 2^-k, if that is a normal number.
};

template <typename V>
HWY_INLINE MaskOf<V> IsNotPositiveNormal(V x) {
  const V least = Splat<V>(std::numeric_limits<hn::TFromV<V>>::min());
  return hn::Not(hn::And(x >= least, x < Splat<V>(kInfinity)));
}

// u = f / (1 + f / 2), with which log(1 + f) is 2 atanh(u / 2).
template <typename V>
HWY_INLINE Pair<V> AtanhArgument(V f) {
  const V half = Splat<V>(0.5);
  const V u = f / hn::MulAdd(f, half, Splat<V>(1));
  const V rest = Residual(u * half, f, f - u);
  return {u, hn::NegMulAdd(u * half, rest, rest)};
}

// log(1 + f), for f from -0.3 to 0.5.
template <typename V>
HWY_INLINE Pair<V> LogNearOne(V f) {
  const auto [u, low] = AtanhArgument(f);
  const V z = u * u;
  V curve;  // (2 atanh(u / 2) / u - 1) / z.
  if constexpr (std::is_same_v<V, Floats>) {
    curve = Polynomial(z, 0.083333686, 0.012486784, 0.0023720914);
  } else {
    curve = Polynomial(z, 0.08333333333333325, 0.012500000000017658,
                       0.0022321428559289314, 0.0004340278181255614,
                       8.87776681501314e-05, 1.878795452413808e-05,
                       4.020368730886537e-06, 1.055955935289094e-06);
  }
  return {u, hn::MulAdd(u * z, curve, low)};
}

// k ln 2 + rest.
template <typename V>
HWY_INLINE Pair<V> PlusOctaves(V k, Pair<V> rest) {
  const V ln2 = Splat<V>(kLn2High<V>);
  const V high = hn::MulAdd(k, ln2, rest.high);
  const V lost = hn::MulSub(k, ln2, high) + rest.high;
  return {high, lost + hn::MulAdd(k, Splat<V>(kLn2Low<V>), rest.low)};
}

enum class Base : uint8_t { kE, kTwo, kTen };

// The logarithm of 2^k * mantissa.
template <Base kBase, typename V>
HWY_INLINE V LogOfParts(V k, V mantissa) {
  const Pair<V> rest = LogNearOne(mantissa - Splat<V>(1));
  if constexpr (kBase == Base::kE) return PlusOctaves(k, rest).Rounded();
  // The logarithms of e and of 2, each in two parts.
  constexpr bool kTen = kBase == Base::kTen;
  const V e = Splat<V>(kTen ? std::numbers::log10e : std::numbers::log2e);
  const V e_low =
      Splat<V>(kTen ? ByPrecision<V>(-0x1.5b235ep-27, 0x1.95355baaafad3p-57)
                    : ByPrecision<V>(0x1.4ae0cp-26, 0x1.777d0ffda0d24p-56));
  const V two = Splat<V>(ByPrecision<V>(0x1.344p-2, 0x1.34413509f8p-2));
  const V two_low =
      Splat<V>(ByPrecision<V>(0x1.3509f8p-18, -0x1.80433b83b532ap-44));
  auto [high, low] = ProductPlus(rest.high, e, kTen ? k * two : k);
  if constexpr (kTen) low = hn::MulAdd(k, two_low, low);
  return high + hn::MulAdd(rest.low, e, hn::MulAdd(rest.high, e_low, low));
}

template <Base kBase, typename V>
HWY_INLINE Partial<V> Log(V x) {
  const Binade<V> binade(x);
  return {LogOfParts<kBase>(binade.k, binade.mantissa), IsNotPositiveNormal(x)};
}

// For the lanes that Log leaves out.
template <Base kBase, typename V>
HWY_INLINE V LogOfUnusual(V x) {
  const Binade<V> binade(x * Splat<V>(0x1p64));
  const V subnormal =
      LogOfParts<kBase>(binade.k - Splat<V>(64), binade.mantissa);
  const V zero = Splat<V>(0);
  const V nan = Splat<V>(std::numeric_limits<double>::quiet_NaN());
  const V special = hn::IfThenElse(x == zero, Splat<V>(-kInfinity),
                                   hn::IfThenElse(x < zero, nan, x));
  return hn::IfThenElse(hn::And(x > zero, x < Splat<V>(1)), subnormal, special);
}

// log(1 + x), for x from -1 to kLarge. With mantissas that start at 3/4, the f
// of LogNearOne is exact though 1 + x is not.
template <typename V>
HWY_INLINE Pair<V> LogOfOnePlus(V x) {
  const Binade<V> binade(x + Splat<V>(1), 0.75);
  const V scale = binade.inverse_power;
  return PlusOctaves(binade.k,
                     LogNearOne(hn::MulAdd(x, scale, scale - Splat<V>(1))));
}

template <typename V>
HWY_INLINE Partial<V> Log1p(V x) {
  return {hn::CopySign(LogOfOnePlus(x).Rounded(), x),
          hn::Or(x <= Splat<V>(-1), x > Splat<V>(kLarge<V>))};
}

// log(x * (1 + error)).
template <typename V>
HWY_INLINE V CorrectedLog(V x, V error) {
  const Binade<V> binade(x);
  const auto [high, low] =
      PlusOctaves(binade.k, LogNearOne(binade.mantissa - Splat<V>(1)));
  return high + (low + error);
}

// log(a + sqrt(a^2 + addend)).
template <typename V>
HWY_INLINE V LogOfRootSum(V a, double addend) {
  const Pair<V> square = Product(a, a);
  const Pair<V> sum = Sum(square.high, Splat<V>(addend));
  const Pair<V> root = SquareRoot(Pair<V>{sum.high, sum.low + square.low});
  const auto [high, low] =
      addend > 0 ? OrderedSum(root.high, a) : OrderedSum(a, root.high);
  return CorrectedLog(high, (low + root.low) / high);
}

// `y`, but x itself where x is so small that an odd function of slope 1 rounds
// to it.
template <typename V>
HWY_INLINE V OrItselfIfSmall(V y, V x) {
  return hn::IfThenElse(hn::Abs(x) < Splat<V>(ByPrecision<V>(0x1p-12, 0x1p-27)),
                        x, hn::CopySign(y, x));
}

template <typename V>
HWY_INLINE Partial<V> Asinh(V x) {
  const V a = hn::Abs(x);
  return {OrItselfIfSmall(LogOfRootSum(a, 1), x), a > Splat<V>(kLarge<V>)};
}

template <typename V>
HWY_INLINE Partial<V> Acosh(V x) {
  return {LogOfRootSum(x, -1), hn::Or(x<Splat<V>(1), x> Splat<V>(kLarge<V>))};
}

// Half the logarithm of (1 + a) / (1 - a).
template <typename V>
HWY_INLINE Partial<V> Atanh(V x) {
  const V a = hn::Abs(x);
  const V one = Splat<V>(1);
  const Pair<V> above = OrderedSum(one, a);
  const Pair<V> below = OrderedSum(one, hn::Neg(a));
  const V q = above.high / below.high;
  const V rest = Residual(q, below.high, above.high) +
                 hn::NegMulAdd(q, below.low, above.low);
  const V y = Splat<V>(0.5) * CorrectedLog(q, rest / above.high);
  return {OrItselfIfSmall(y, x), a >= one};
}

// log(x) with a dozen more bits than a float has, as the exponent of a power
// magnifies its error. So the term u^3 / 12 is a pair too.
template <typename V>
HWY_INLINE Pair<V> PreciseLog(const Binade<V>& binade) {
  const auto [u, u_low] = AtanhArgument(binade.mantissa - Splat<V>(1));
  const auto [z, z_low] = Product(u, u);
  const Pair<V> cube = Product(z, u);
  V curve;  // ((2 atanh(u / 2) / u - 1) / z - 1 / 12) / z.
  if constexpr (std::is_same_v<V, Floats>) {
    curve = Polynomial(z, 0.012500048, 0.0022302417, 0.00045741245);
  } else {
    curve = Polynomial(z, 0.012500000000000708, 0.002232142857038634,
                       0.00043402778360941983, 8.877824361032923e-05,
                       1.8782666977404267e-05, 4.045635260626184e-06,
                       1.0068566363978828e-06);
  }
  const V twelfth = Splat<V>(1.0 / 12);
  const V twelfth_low =
      Splat<V>(ByPrecision<V>(-0x1.555556p-29, 0x1.5555555555555p-58));
  const auto [high, lost] = ProductPlus(cube.high, twelfth, u);
  V low = hn::MulAdd(u_low * z, Splat<V>(0.25), u_low) + lost;
  low = hn::MulAdd(hn::MulAdd(z_low, u, cube.low), twelfth, low);
  low = hn::MulAdd(cube.high, hn::MulAdd(z, curve, twelfth_low), low);
  const Pair<V> log = PlusOctaves(binade.k, Pair<V>{high, low});
  return OrderedSum(log.high, log.low);
}

// Misses negative bases, whose sign bit counts as a part of their exponent.
// It needs fused products, since halving a huge y would overflow.
template <typename V>
HWY_INLINE Partial<V> PowOfPositive(V x, V y) {
  const Binade<V> binade(x);
  const Pair<V> log = PreciseLog(binade);
  const auto [high, low] = Product(log.high, y);
  const V power = Octaves<V>(high, hn::MulAdd(log.low, y, low)).Value();
  const auto usual =
      hn::And(hn::Abs(high) < Splat<V>(kMaxExponent<V>),
              hn::Abs(binade.k) < Splat<V>(ByPrecision<V>(126, 1022)));
  return {hn::IfThenElse(y == Splat<V>(2), x * x, power), hn::Not(usual)};
}

template <typename V>
HWY_INLINE Partial<V> Pow(V x, V y) {
  const V zero = Splat<V>(0);
  const auto [power, missed] = PowOfPositive(hn::Abs(x), y);
  // Zeros are common after a ReLU.
  const auto vanishes = hn::And(x == zero, y > zero);
  const V magnitude = hn::IfThenZeroElse(vanishes, power);
  const V half = Splat<V>(0.5) * y;
  const auto whole = hn::Floor(y) == y;
  const auto odd = hn::AndNot(hn::Floor(half) == half, whole);
  return {hn::IfThenElse(odd, hn::CopySign(magnitude, x), magnitude),
          hn::Or(hn::AndNot(vanishes, missed), hn::AndNot(whole, x < zero))};
}

template <typename V>
HWY_INLINE Partial<V> LogAddExp(V a, V b) {
  const V gap = hn::Abs(a - b);
  const V excess = LogOfOnePlus(Octaves<V>(hn::Neg(gap)).Value()).Rounded();
  // The first case covers equal infinities.
  return {hn::IfThenElse(a == b, a + Splat<V>(std::numbers::ln2),
                         hn::Max(a, b) + excess),
          gap > Splat<V>(kMaxExponent<V>)};
}

// For the lanes that LogAddExp leaves out.
template <typename V>
HWY_INLINE V LogAddExpOfDistant(V a, V b) {
  return hn::Max(a, b) + Exp(hn::Neg(hn::Abs(a - b)));
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
