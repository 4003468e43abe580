// Arithmetic that keeps its rounding errors. A function carries its leading
// terms as the sum of two floats, so that only its last addition rounds by
// much.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_PAIRS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_PAIRS_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_PAIRS_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_PAIRS_INL_H_
#endif

#include "hwy/highway.h"
#include "plugins/cpu/simd/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

// The number high + low, where `low` is much the smaller.
template <typename V>
struct Pair {
  HWY_INLINE V Rounded() const { return high + low; }

  V high;
  V low;
};

// a * b - c, where the two terms all but cancel, so that the product must not
// be rounded. Without an instruction for that, it multiplies halves of a and b.
template <typename V>
HWY_INLINE V Excess(V a, V b, V c) {
  if constexpr (HWY_NATIVE_FMA) return hn::MulSub(a, b, c);
  const auto upper_half = [](V x) HWY_ATTR {
    const V scaled = x * Splat<V>(ByPrecision<V>(0x1p12, 0x1p27) + 1);
    return scaled - (scaled - x);
  };
  const V a1 = upper_half(a);
  const V b1 = upper_half(b);
  const V a2 = a - a1;
  const V b2 = b - b1;
  return (((a1 * b1 - c) + a2 * b1) + a1 * b2) + a2 * b2;
}

// c - a * b, in the same way.
template <typename V>
HWY_INLINE V Residual(V a, V b, V c) {
  if constexpr (HWY_NATIVE_FMA) return hn::NegMulAdd(a, b, c);
  return Excess(hn::Neg(a), b, hn::Neg(c));
}

// a + b, where `a` is zero or its exponent is no less than that of `b`.
template <typename V>
HWY_INLINE Pair<V> OrderedSum(V a, V b) {
  const V sum = a + b;
  return {sum, (a - sum) + b};
}

template <typename V>
HWY_INLINE Pair<V> Sum(V a, V b) {
  const V sum = a + b;
  const V from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

template <typename V>
HWY_INLINE Pair<V> Product(V a, V b) {
  const V product = a * b;
  return {product, Excess(a, b, product)};
}

// a * b + c, where `c` is zero or the larger term.
template <typename V>
HWY_INLINE Pair<V> ProductPlus(V a, V b, V c) {
  const V sum = hn::MulAdd(a, b, c);
  return {sum, Excess(a, b, sum - c)};
}

template <typename V>
HWY_INLINE Pair<V> Quotient(Pair<V> a, Pair<V> b) {
  const V inverse = Splat<V>(1) / b.high;
  const V q = a.high * inverse;
  const V rest = Residual(q, b.high, a.high);
  return {q, (hn::NegMulAdd(q, b.low, a.low) + rest) * inverse};
}

template <typename V>
HWY_INLINE Pair<V> SquareRoot(Pair<V> x) {
  const V root = hn::Sqrt(x.high);
  const V rest = Residual(root, root, x.high) + x.low;
  // The last term only keeps 0 / 0 away.
  const V tiny = Splat<V>(ByPrecision<V>(0x1p-120, 0x1p-1000));
  return {root, rest / hn::MulAdd(root, Splat<V>(2), tiny)};
}

template <typename V>
HWY_INLINE Pair<V> Choose(MaskOf<V> mask, Pair<V> yes, Pair<V> no) {
  return {hn::IfThenElse(mask, yes.high, no.high),
          hn::IfThenElse(mask, yes.low, no.low)};
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
