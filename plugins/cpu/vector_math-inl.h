// Transcendental functions on vectors of float32, right over the whole range,
// special values included. The polynomials are minimax fits, lowest power
// first.

// Compiled once for each instruction set, so the guard toggles.
#if defined(PLUGINS_CPU_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUGINS_CPU_VECTOR_MATH_INL_H_
#undef PLUGINS_CPU_VECTOR_MATH_INL_H_
#else
#define PLUGINS_CPU_VECTOR_MATH_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <numbers>

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "plugins/cpu/arithmetic.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloatTag;
inline constexpr int64_t kFloatLanes = hn::MaxLanes(kFloatTag);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloatTag, value); }

template <typename... Rest>
HWY_INLINE Floats Polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(first);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat(first));
  }
}

// Unlike Min, this keeps a NaN on every instruction set.
HWY_INLINE Floats AtMost(Floats x, float limit) {
  return hn::IfThenElse(x > Splat(limit), Splat(limit), x);
}

// e^x is mantissa * 2^exponent, for |x| < 2^20.
struct Exponential {
  HWY_INLINE explicit Exponential(Floats x) {
    // Adding this leaves the nearest integer in the low bits.
    const Floats rounder = Splat(0x1.8p23F);
    const Floats sum =
        hn::MulAdd(x, Splat(std::numbers::log2e_v<float>), rounder);
    const Floats n = sum - rounder;
    // ln 2 in two parts, the first so short that its product is exact.
    const Floats r = hn::NegMulAdd(n, Splat(1.4286068e-6F),
                                   hn::NegMulAdd(n, Splat(0x1.62e4p-1F), x));
    mantissa = Polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.16666521F, 0.04166839F,
                          0.008368735F, 0.0013814559F);
    exponent = hn::BitCast(kIntTag, sum) - hn::BitCast(kIntTag, rounder);
  }

  // Only for exponents of normal numbers.
  HWY_INLINE Floats Normal() const { return mantissa * PowerOfTwo(exponent); }

  // Two factors reach the subnormals and infinity.
  HWY_INLINE Floats Any() const {
    const Integers half = hn::ShiftRight<1>(exponent);
    return mantissa * PowerOfTwo(half) * PowerOfTwo(exponent - half);
  }

 private:
  static constexpr hn::RebindToSigned<FloatTag> kIntTag{};
  using Integers = hn::Vec<hn::RebindToSigned<FloatTag>>;

  HWY_INLINE static Floats PowerOfTwo(Integers n) {
    return hn::BitCast(kFloatTag, hn::ShiftLeft<23>(n + hn::Set(kIntTag, 127)));
  }

  Floats mantissa;
  Integers exponent;
};

// For x up to 89. What underflows is set aside first, as many processors are
// slow to compute it, and masked attention scores all do.
HWY_INLINE Floats BoundedExp(Floats x) {
  const auto vanishes = x < Splat(-104);
  return hn::IfThenZeroElse(vanishes,
                            Exponential(hn::IfThenZeroElse(vanishes, x)).Any());
}

HWY_INLINE Floats Exp(Floats x) { return BoundedExp(AtMost(x, 89)); }

// Highway's is for positive finite numbers only.
HWY_INLINE Floats Log(Floats x) {
  const Floats zero = Splat(0);
  const Floats special = hn::IfThenElse(
      x == zero, Splat(-kInfinity),
      hn::IfThenElse(x < zero, Splat(std::numeric_limits<float>::quiet_NaN()),
                     x));
  return hn::IfThenElse(hn::And(x > zero, x < Splat(kInfinity)),
                        hn::Log(kFloatTag, x), special);
}

HWY_INLINE Floats Tanh(Floats x) {
  const Floats a = AtMost(hn::Abs(x), 10);
  const Floats square = a * a;
  const Floats near =
      hn::MulAdd(Polynomial(square, -0.3333328F, 0.13331442F, -0.053739715F,
                            0.020639088F, -0.0057049873F) *
                     square,
                 a, a);
  const Floats far =
      Splat(1) - Splat(2) / (Exponential(a + a).Normal() + Splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(a < Splat(0.625F), near, far), x);
}

HWY_INLINE Floats Erf(Floats x) {
  const Floats a = AtMost(hn::Abs(x), 4);
  const Floats near = hn::MulAdd(
      Polynomial(a * a, 0.12837917F, -0.37612626F, 0.112835854F, -0.026853813F,
                 0.005188329F, -0.00080102053F, 7.8538964e-05F),
      a, a);
  const Floats log_erfc =
      Polynomial(a - Splat(1), -1.8496056F, -2.6389668F, -0.8431183F,
                 -0.041500688F, 0.009890893F, -0.0018261635F, 0.00018557407F);
  const Floats far = Splat(1) - Exponential(log_erfc).Normal();
  return hn::CopySignToAbs(hn::IfThenElse(a < Splat(1), near, far), x);
}

// The normal distribution's tail beyond |x| is exp(-x^2 / 2) times a smooth
// function of 1 / (1 + |x| / 4), which keeps its relative accuracy far out.
HWY_INLINE Floats Gelu(Floats x) {
  const Floats t = Splat(4) / (hn::Abs(x) + Splat(4));
  const Floats tail = BoundedExp(Splat(-0.5F) * x * x) * t *
                      Polynomial(t, 0.09979283F, 0.09859324F, 0.1032181F,
                                 0.034940835F, 0.19713587F, -0.1992154F,
                                 0.2904705F, -0.15011087F, 0.02517484F);
  return x * hn::IfThenElse(x < Splat(0), tail, Splat(1) - tail);
}

HWY_INLINE Floats GeluTanh(Floats x) {
  const Floats slope = Polynomial(x * x, static_cast<float>(-kGeluLinear),
                                  static_cast<float>(-kGeluCubic));
  return x / (Splat(1) + Exp(x * slope));
}

// out[i] = f(in[i]). The tail goes through the same vector code, so a value's
// result does not depend on its position.
template <typename F>
HWY_INLINE void Transform(float* out, const float* in, int64_t count,
                          const F& f) {
  int64_t i = 0;
  for (; i + 2 * kFloatLanes <= count; i += 2 * kFloatLanes) {
    const Floats first = f(hn::LoadU(kFloatTag, in + i));
    const Floats second = f(hn::LoadU(kFloatTag, in + i + kFloatLanes));
    hn::StoreU(first, kFloatTag, out + i);
    hn::StoreU(second, kFloatTag, out + i + kFloatLanes);
  }
  for (; i < count; i += kFloatLanes) {
    std::array<float, kFloatLanes> lanes;
    for (int64_t j = 0; j < kFloatLanes; ++j)
      lanes[j] = in[std::min(i + j, count - 1)];
    hn::StoreU(f(hn::LoadU(kFloatTag, lanes.data())), kFloatTag, lanes.data());
    for (int64_t j = 0; j < kFloatLanes; ++j) {
      if (i + j < count) out[i + j] = lanes[j];
    }
  }
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
