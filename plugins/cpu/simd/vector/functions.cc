// The vector loops of transcendental functions and of floored division. Highway
// compiles this file once for each instruction set, by including it again.
//
// The functions are our own because those of SLEEF 3.5.1 with the same accuracy
// were slower on AVX-512.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/scalar/map_and_fold.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/functions.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/circular-inl.h"
#include "plugins/cpu/simd/vector/exponentials-inl.h"
#include "plugins/cpu/simd/vector/logarithms-inl.h"
#include "plugins/cpu/simd/vector/map_function-inl.h"
#include "plugins/cpu/simd/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

template <typename V>
HWY_INLINE Partial<V> NormalExp(V x) {
  return {Exponential<V>(x).Value(),
          hn::Abs(x) >= Splat<V>(ByPrecision<V>(87, 708))};
}

// 1 / (1 + e^-x), times x for SiLU.
template <bool kTimesX, typename V>
HWY_INLINE Partial<V> Logistic(V x) {
  const auto [power, missed] = NormalExp(hn::Neg(x));
  return {(kTimesX ? x : Splat<V>(1)) / (Splat<V>(1) + power), missed};
}

// For the lanes that Logistic leaves out.
template <bool kTimesX, typename V>
HWY_INLINE V LogisticOfLarge(V x) {
  return (kTimesX ? AtLeast(x, kSiluFloor) : Splat<V>(1)) /
         (Splat<V>(1) + Exp(hn::Neg(x)));
}

// One part of DivideDown. If a / b rounds up to a whole number, the remainder
// has the wrong sign. It needs a fused multiplication and addition.
template <bool kQuotient, typename V>
HWY_INLINE Partial<V> FlooredDivision(V a, V b) {
  const V guess = hn::Floor(a / b);
  const auto over = TimesSignOf(hn::NegMulAdd(guess, b, a), b) < Splat<V>(0);
  const V quotient = hn::IfThenElse(over, guess - Splat<V>(1), guess);
  const auto usual =
      hn::And(hn::Abs(guess) < Splat<V>(ByPrecision<V>(0x1p21, 0x1p50)),
              hn::Abs(b) < Splat<V>(kInfinity));
  return {kQuotient ? quotient : hn::CopySign(hn::NegMulAdd(quotient, b, a), b),
          hn::Not(usual)};
}

// Calls libm in float64, which all but rounds a float32 correctly.
template <double (*kFunction)(double), typename T>
T Libm(T x) {
  return kFunction(x);
}

template <double (*kFunction)(double, double), typename T>
T LibmOfTwo(T a, T b) {
  return kFunction(a, b);
}

template <auto& F, typename T>
T OfTwoElements(T a, T b) {
  return F(a, b);
}

// Squares are common, and much cheaper than other powers.
template <typename T, MapLoop kOthers>
void Power(void* out, const void* const* in, int64_t count) {
  const auto* exponents = static_cast<const T*>(in[1]);
  if (count > 0 && exponents[0] != 2) return kOthers(out, in, count);
  int others = 0;
  for (int64_t i = 0; i < count; ++i) others |= exponents[i] != 2;
  if (others != 0) return kOthers(out, in, count);
  const auto* bases = static_cast<const T*>(in[0]);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    static_cast<T*>(out)[i] = bases[i] * bases[i];
}

// The modulus of complex numbers with parts of type T.
template <typename T, MapLoop kHypot>
void Modulus(void* out, const void* const* in, int64_t count) {
  std::array<T, kBlockLength> real;
  std::array<T, kBlockLength> imag;
  const std::array<const void*, 2> both = {real.data(), imag.data()};
  for (int64_t done = 0; done < count; done += kBlockLength) {
    const int64_t length = std::min(kBlockLength, count - done);
    const T* parts = static_cast<const T*>(in[0]) + 2 * done;
    for (int64_t i = 0; i < length; ++i) {
      real[i] = parts[2 * i];
      imag[i] = parts[2 * i + 1];
    }
    kHypot(static_cast<T*>(out) + done, both.data(), length);
  }
}

// AVX-512 has the registers for four vectors of any function.
constexpr int kLongChains = HWY_TARGET <= HWY_AVX3 ? 4 : 2;

template <typename T, auto kFunction, auto kRest = nullptr,
          int kInterleaved = kLongChains>
void Set(Loops& loops, std::string_view name) {
  loops.map.Set(name, kDtypeOf<T>,
                FunctionLoop<T, kFunction, kRest>::template Run<kInterleaved>);
}

template <typename T>
void SetForBothPrecisions(Loops& loops) {
  using V = VectorOf<T>;
  using enum Base;
  Set<T, NormalExp<V>, Exp<V>, 4>(loops, "exp");
  Set<T, Expm1<V>, Libm<std::expm1, T>>(loops, "expm1");
  Set<T, Log<kE, V>, LogOfUnusual<kE, V>>(loops, "log");
  Set<T, Log<kTwo, V>, LogOfUnusual<kTwo, V>>(loops, "log2");
  Set<T, Log<kTen, V>, LogOfUnusual<kTen, V>>(loops, "log10");
  Set<T, Log1p<V>, Libm<std::log1p, T>>(loops, "log1p");
  Set<T, LogAddExp<V>, LogAddExpOfDistant<V>>(loops, "logaddexp");
  Set<T, Sinusoid<true, V>, Libm<std::sin, T>>(loops, "sin");
  Set<T, Sinusoid<false, V>, Libm<std::cos, T>>(loops, "cos");
  Set<T, Tan<V>, Libm<std::tan, T>>(loops, "tan");
  Set<T, Asin<V>>(loops, "asin");
  Set<T, Acos<V>>(loops, "acos");
  Set<T, Atan<V>>(loops, "atan");
  Set<T, Atan2<V>, LibmOfTwo<std::atan2, T>>(loops, "atan2");
  constexpr MapLoop kHypot =
      FunctionLoop<T, Hypot<V>,
                   LibmOfTwo<std::hypot, T>>::template Run<kLongChains>;
  loops.map.Set("hypot", kDtypeOf<T>, kHypot);
  loops.map.Set("abs", {kDLComplex, 16 * sizeof(T), 1}, Modulus<T, kHypot>);
  Set<T, Hyperbolic<true, V>, Libm<std::sinh, T>>(loops, "sinh");
  Set<T, Hyperbolic<false, V>, Libm<std::cosh, T>>(loops, "cosh");
  Set<T, Tanh<V>, nullptr, 4>(loops, "tanh");
  Set<T, Asinh<V>, Libm<std::asinh, T>>(loops, "asinh");
  Set<T, Acosh<V>, Libm<std::acosh, T>>(loops, "acosh");
  Set<T, Atanh<V>, Libm<std::atanh, T>>(loops, "atanh");
  Set<T, Logistic<false, V>, LogisticOfLarge<false, V>, 4>(loops, "nn.sigmoid");
  Set<T, Logistic<true, V>, LogisticOfLarge<true, V>, 4>(loops, "nn.silu");
  if constexpr (HWY_NATIVE_FMA) {
    constexpr MapLoop kGeneral =
        FunctionLoop<T, Pow<V>, OfTwoElements<kPow, T>>::template Run<2>;
    constexpr MapLoop kUsual =
        FunctionLoop<T, PowOfPositive<V>, kGeneral>::template Run<kLongChains>;
    loops.map.Set("pow", kDtypeOf<T>, Power<T, kUsual>);
    Set<T, FlooredDivision<true, V>, OfTwoElements<kFloorDivide, T>>(
        loops, "floor_divide");
    Set<T, FlooredDivision<false, V>, OfTwoElements<kRemainder, T>>(
        loops, "remainder");
  } else {
    // Without fused products, libm is faster.
    loops.map.Set("pow", kDtypeOf<T>, Power<T, Map<kPow, T>>);
  }
}

double GeluOfElement(double x) { return kGelu(x); }

}  // namespace

void InstallFunctions(Loops& loops) {
  SetForBothPrecisions<float>(loops);
  SetForBothPrecisions<double>(loops);
  Set<float, Erf>(loops, "erf");
  Set<float, Gelu, nullptr, 4>(loops, "nn.gelu");
  Set<float, GeluTanh, nullptr, 4>(loops, "nn.gelu approximate");
  // Without fused products, libm is faster.
  if constexpr (HWY_NATIVE_FMA) {
    Set<double, ErfOfDoubles>(loops, "erf");
    Set<double, GeluOfDoubles, GeluOfElement>(loops, "nn.gelu");
  }
  loops.map.Set(
      "streamed exp", kFloat32,
      FunctionLoop<float, NormalExp<Floats>, Exp<Floats>>::Run<4, true>);
  loops.map.Set("streamed tanh", kFloat32,
                FunctionLoop<float, Tanh<Floats>>::Run<4, true>);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
