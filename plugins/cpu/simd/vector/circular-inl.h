// The circular functions, their inverses, and hypot. Each polynomial is a
// weighted minimax fit of the expression named above it.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_CIRCULAR_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_CIRCULAR_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_CIRCULAR_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_CIRCULAR_INL_H_
#endif

#include <numbers>
#include <type_traits>

#include "hwy/highway.h"
#include "plugins/cpu/simd/vector/math-inl.h"
#include "plugins/cpu/simd/vector/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

// `y`, negated where `sign` is negative.
template <typename V>
HWY_INLINE V TimesSignOf(V y, V sign) {
  return hn::Xor(y, hn::And(sign, Splat<V>(-0.0)));
}

// |x| as n quarter turns and a rest of at most about an eighth.
template <typename V>
struct Angle {
  HWY_INLINE explicit Angle(V x) {
    const V a = hn::Abs(x);
    too_large = a > Splat<V>(0x1p20);
    rounded = hn::MulAdd(a, Splat<V>(2 * std::numbers::inv_pi),
                         Splat<V>(kRounder<V>));
    const V n = rounded - Splat<V>(kRounder<V>);
    // pi / 2 is first - second - third. Taking off the first is exact.
    const V first = Splat<V>(std::numbers::pi / 2);
    const V second =
        Splat<V>(ByPrecision<V>(0x1.777a5cp-25, -0x1.1a62633145c07p-54));
    const V third =
        Splat<V>(ByPrecision<V>(0x1.ee59dap-50, 0x1.f1976b7ed8fbcp-110));
    const Pair<V> more = Product(n, second);
    rest = OrderedSum(Residual(n, first, a), more.high);
    rest.low = rest.low + hn::MulAdd(n, third, more.low);
  }

  // Whether n is odd.
  HWY_INLINE MaskOf<V> IsOdd() const {
    constexpr hn::RebindToUnsigned<hn::DFromV<V>> kBits;
    return hn::RebindMask(
        hn::DFromV<V>(),
        hn::TestBit(hn::BitCast(kBits, rounded), hn::Set(kBits, 1)));
  }

  // Negative if bit kBit of n + offset is set.
  template <int kBit>
  HWY_INLINE V SignFrom(int offset = 0) const {
    constexpr hn::RebindToUnsigned<hn::DFromV<V>> kBits;
    const auto n = hn::BitCast(kBits, rounded) + hn::Set(kBits, offset);
    return hn::BitCast(hn::DFromV<V>(),
                       hn::ShiftLeft<8 * sizeof(hn::TFromV<V>) - 1 - kBit>(n));
  }

  V rounded;  // Has n in its low bits.
  Pair<V> rest;
  MaskOf<V> too_large;
};

template <bool kSine, typename V>
HWY_INLINE Partial<V> Sinusoid(V x) {
  const Angle<V> angle(x);
  const auto [r, low] = angle.rest;
  const V z = r * r;
  V odd;   // (sin r / r - 1) / z.
  V even;  // (cos r - 1 + z / 2) / z^2.
  if constexpr (std::is_same_v<V, Floats>) {
    odd = Polynomial(z, -0.16666667, 0.008333367, -0.00019847645, 2.774945e-06);
    even = Polynomial(z, 0.041666638, -0.0013886946, 2.4391305e-05);
  } else {
    odd = Polynomial(z, -0.16666666666666666, 0.00833333333333312,
                     -0.0001984126984109006, 2.75573191496873e-06,
                     -2.5052091796611906e-08, 1.6057028804308487e-10,
                     -7.524554219319502e-13);
    even = Polynomial(z, 0.041666666666666526, -0.001388888888886151,
                      2.480158728175686e-05, -2.755731217217881e-07,
                      2.087543459588416e-09, -1.134511841326285e-11);
  }
  const Pair<V> most = ProductPlus(Splat<V>(-0.5) * r, r, Splat<V>(1));
  const V sine = r + hn::MulAdd(r * z, odd, low * most.high);
  const V cosine =
      most.high + hn::MulAdd(z * z, even, hn::NegMulAdd(r, low, most.low));
  const V y = hn::IfThenElse(angle.IsOdd(), kSine ? cosine : sine,
                             kSine ? sine : cosine);
  const V sign = angle.template SignFrom<1>(kSine ? 0 : 1);
  return {TimesSignOf(y, kSine ? hn::Xor(sign, x) : sign), angle.too_large};
}

// With w = r cot r, it is r / w, or -w / r after an odd number of quarter
// turns.
template <typename V>
HWY_INLINE Partial<V> Tan(V x) {
  const Angle<V> angle(x);
  const Pair<V> r = OrderedSum(angle.rest.high, angle.rest.low);
  const auto [z, z_low] = Product(r.high, r.high);
  V curve;  // (w - 1) / z.
  if constexpr (std::is_same_v<V, Floats>) {
    curve = Polynomial(z, -0.33333334, -0.022222012, -0.0021178043,
                       -0.00020762905, -2.644659e-05);
  } else {
    curve = Polynomial(z, -0.33333333333333326, -0.02222222222222738,
                       -0.0021164021162781775, -0.00021164021311170566,
                       -2.137778914100987e-05, -2.164446309199522e-06,
                       -2.1914722554694124e-07, -2.2405221839000483e-08,
                       -2.0531010302997563e-09, -3.3957799432019225e-10);
  }
  Pair<V> w = ProductPlus(z, curve, Splat<V>(1));
  w.low = hn::MulAdd(hn::MulAdd(r.high + r.high, r.low, z_low), curve, w.low);
  const auto odd = angle.IsOdd();
  const V y = Quotient(Choose(odd, w, r), Choose(odd, r, w)).Rounded();
  return {TimesSignOf(y, hn::Xor(angle.template SignFrom<0>(), x)),
          angle.too_large};
}

// eighths * pi / 4 + rest.
template <typename V>
HWY_INLINE V PlusEighthTurns(V eighths, Pair<V> rest) {
  // The first part is so short that its product is exact.
  const V first = Splat<V>(ByPrecision<V>(0x1.922p-1, 0x1.921fb54442p-1));
  const V second =
      Splat<V>(ByPrecision<V>(-0x1.2aeef4p-19, 0x1.a308d313198a3p-42));
  const V high = hn::MulAdd(eighths, first, rest.high);
  const V lost = hn::MulSub(eighths, first, high) + rest.high;
  return high + (lost + hn::MulAdd(eighths, second, rest.low));
}

// Up to its sign, the angle of a point (x, y) of the first quadrant, after a
// turn by `if_flat` eighths if y <= x, and else of the point (y, x) after
// `if_steep`. A slope beyond 1/2 is measured from the diagonal.
template <typename V>
HWY_INLINE V TurnedAngle(V y, V x, V if_flat, V if_steep) {
  const auto steep = y > x;
  const V larger = hn::IfThenElse(steep, y, x);
  const V smaller = hn::IfThenElse(steep, x, y);
  const auto diagonal = smaller + smaller > larger;
  const V rise = hn::IfThenElse(diagonal, smaller - larger, smaller);
  const Pair<V> run = OrderedSum(larger, hn::IfThenElseZero(diagonal, smaller));
  const auto [t, low] = Quotient(Pair<V>{rise, Splat<V>(0)}, run);
  const V z = t * t;
  V curve;  // (atan t / t - 1) / z.
  if constexpr (std::is_same_v<V, Floats>) {
    curve = Polynomial(z, -0.33333236, 0.19994296, -0.14175878, 0.101642326,
                       -0.051396154);
  } else {
    curve = Polynomial(
        z, -0.33333333333333315, 0.1999999999999384, -0.14285714285008652,
        0.11111111070639262, -0.0909090772390677, 0.07692277993270508,
        -0.0666622938177188, 0.058778524269047526, -0.0523025601028412,
        0.04590336797745408, -0.03713981862705046, 0.02368426513122499,
        -0.008383687315667226);
  }
  const V turn = hn::IfThenElse(steep, if_steep, if_flat);
  return PlusEighthTurns(
      hn::IfThenElse(diagonal, turn + Splat<V>(1), turn),
      Pair<V>{t, hn::MulAdd(z, hn::MulSub(t, curve, low), low)});
}

template <typename V>
HWY_INLINE V Atan(V x) {
  const V a = AtMost(hn::Abs(x), 0x1p60);
  return hn::CopySign(TurnedAngle(a, Splat<V>(1), Splat<V>(0), Splat<V>(-2)),
                      x);
}

// A pair holds the square of a number between this and its inverse exactly.
template <typename V>
inline constexpr double kExtreme = ByPrecision<V>(0x1p48, 0x1p470);

template <typename V>
HWY_INLINE Partial<V> Atan2(V y, V x) {
  // Scaled, so that the rounding errors of the smaller one do not underflow.
  constexpr double kScale = kExtreme<V>;
  const V a = hn::Abs(y) * Splat<V>(kScale);
  const V b = hn::Abs(x) * Splat<V>(kScale);
  const auto left = x < Splat<V>(0);
  const V angle = TurnedAngle(a, b, hn::IfThenElseZero(left, Splat<V>(-4)),
                              hn::IfThenElse(left, Splat<V>(2), Splat<V>(-2)));
  const V size = a + b;
  return {
      hn::CopySign(angle, y),
      hn::Not(hn::And(size > Splat<V>(1), size < Splat<V>(kScale * kScale)))};
}

// The inverse sine of |x|, or beyond 1/2 its distance from a quarter turn,
// which is twice the inverse sine of sqrt((1 - |x|) / 2).
template <typename V>
struct Arc {
  HWY_INLINE explicit Arc(V x) {
    const V a = hn::Abs(x);
    const V half = Splat<V>(0.5);
    far = a > half;
    const V gap = hn::NegMulAdd(a, half, half);
    const V z = hn::IfThenElse(far, gap, a * a);
    const V square = Splat<V>(4) * gap;
    const V root = hn::Sqrt(square);
    const V error = Residual(root, root, square) /
                    hn::MulAdd(root, Splat<V>(2), Splat<V>(0x1p-120));
    V curve;  // (asin s / s - 1) / z, where z is s^2.
    if constexpr (std::is_same_v<V, Floats>) {
      curve = Polynomial(z, 0.16666754, 0.074952535, 0.04547577, 0.024153648,
                         0.042208966);
    } else {
      curve = Polynomial(
          z, 0.16666666666666763, 0.07499999999970182, 0.04464285717517368,
          0.030381942681796833, 0.02237221569771227, 0.017351599600561214,
          0.013980965711002364, 0.011397751448921576, 0.010786620908425165,
          0.0036828338292662394, 0.021763729803765633, -0.021077295762313927,
          0.03267672305907707);
    }
    const V chord = hn::IfThenElse(far, root, a);
    length = {chord,
              hn::MulAdd(chord * z, curve, hn::IfThenElseZero(far, error))};
  }

  MaskOf<V> far;
  Pair<V> length;
};

template <typename V>
HWY_INLINE V Asin(V x) {
  const Arc<V> arc(x);
  const V start = hn::IfThenElseZero(arc.far, Splat<V>(-2));
  return hn::CopySign(PlusEighthTurns(start, arc.length), x);
}

template <typename V>
HWY_INLINE V Acos(V x) {
  const Arc<V> arc(x);
  const auto positive = x > Splat<V>(0);
  const V start =
      hn::IfThenElse(arc.far, hn::IfThenZeroElse(positive, Splat<V>(-4)),
                     hn::IfThenElse(positive, Splat<V>(-2), Splat<V>(2)));
  return hn::Abs(PlusEighthTurns(start, arc.length));
}

template <typename V>
HWY_INLINE Partial<V> Hypot(V x, V y) {
  const Pair<V> a = Product(x, x);
  const Pair<V> b = Product(y, y);
  const auto [high, low] = Sum(a.high, b.high);
  const V size = hn::Abs(x) + hn::Abs(y);
  const auto tiny =
      hn::And(size > Splat<V>(0), size < Splat<V>(1 / kExtreme<V>));
  // A NaN is missed too, since an infinity wins over it.
  return {SquareRoot(Pair<V>{high, low + (a.low + b.low)}).Rounded(),
          hn::Or(tiny, hn::Not(size < Splat<V>(kExtreme<V>)))};
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
