// The vector loops of transcendental functions, softmax and layer norm. Highway
// compiles this file once for each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/prefetch.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/math.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "hwy/contrib/math/math-inl.h"
#include "plugins/cpu/simd/vector/attention-inl.h"
#include "plugins/cpu/simd/vector/layer_norm-inl.h"
#include "plugins/cpu/simd/vector/math-inl.h"
#include "plugins/cpu/simd/vector/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

// A function is described by a struct F with:
//
//   Of(x)        its values on a vector;
//   Covers(x)    the lanes in which Of is right, unless all always are;
//   FixUp(x, y)  `y`, with the lanes that are not covered corrected.
template <typename F, typename T>
inline constexpr bool kIsPartial = requires(VectorOf<T> x) { F::Covers(x); };

template <typename F, typename T>
HWY_NOINLINE void MapWithFixUps(T* out, const T* in, int64_t count) {
  constexpr int64_t kLanes = kLanesOf<T>;
  for (; count > 0; count -= kLanes, in += kLanes, out += kLanes) {
    std::array<T, kLanes> lanes;
    const bool whole = count >= kLanes;
    for (int64_t i = 0; i < kLanes && !whole; ++i) {
      lanes[i] = in[std::min(i, count - 1)];
    }
    const auto x = hn::LoadU(kTagOf<T>, whole ? in : lanes.data());
    auto y = F::Of(x);
    if constexpr (kIsPartial<F, T>) {
      if (!hn::AllTrue(kTagOf<T>, F::Covers(x))) y = F::FixUp(x, y);
    }
    hn::StoreU(y, kTagOf<T>, whole ? out : lanes.data());
    if (!whole) std::memcpy(out, lanes.data(), count * sizeof(T));
  }
}

// A value's result depends neither on its position nor on its neighbours. One
// vector is a long chain of dependent steps, so kInterleaved are computed
// together.
template <typename F, typename T, int kInterleaved = 4, bool kStreamed = false>
HWY_NOINLINE void MapFunction(void* result, const void* const* inputs,
                              int64_t count) {
  constexpr int64_t kLanes = kLanesOf<T>;
  constexpr int64_t kStep = kInterleaved * kLanes;
  auto* out = static_cast<T*>(result);
  const auto* in = static_cast<const T*>(inputs[0]);
  for (; count >= kStep; count -= kStep, in += kStep, out += kStep) {
    PrefetchNext<kStep * sizeof(T)>(in);
    std::array<VectorOf<T>, kInterleaved> x;
#pragma GCC unroll 4
    for (int i = 0; i < kInterleaved; ++i) {
      x[i] = hn::LoadU(kTagOf<T>, in + i * kLanes);
    }
    if constexpr (kIsPartial<F, T>) {
      auto covered = F::Covers(x[0]);
#pragma GCC unroll 4
      for (int i = 1; i < kInterleaved; ++i) {
        covered = hn::And(covered, F::Covers(x[i]));
      }
      if (HWY_UNLIKELY(!hn::AllTrue(kTagOf<T>, covered))) {
        MapWithFixUps<F>(out, in, kStep);
        continue;
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kInterleaved; ++i) {
      if constexpr (kStreamed) {
        hn::Stream(F::Of(x[i]), kTagOf<T>, out + i * kLanes);
      } else {
        hn::StoreU(F::Of(x[i]), kTagOf<T>, out + i * kLanes);
      }
    }
  }
  if (count > 0) MapWithFixUps<F>(out, in, count);
}

// Computes float32 in float64, which all but rounds it correctly.
template <MapLoop kLoop>
void MapInDouble(void* out, const void* const* in, int64_t count) {
  constexpr int64_t kBlock = 256;
  std::array<double, kBlock> block;
  const void* wide = block.data();
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
    std::copy_n(static_cast<const float*>(in[0]) + done, length, block.begin());
    kLoop(block.data(), &wide, length);
    std::copy_n(block.begin(), length, static_cast<float*>(out) + done);
  }
}

template <auto kFunction>
struct Total {
  template <typename V>
  HWY_INLINE static V Of(V x) {
    return kFunction(x);
  }
};

struct ExpFunction {
  template <typename V>
  HWY_INLINE static V Of(V x) {
    return Exponential<V>(x).Value();
  }
  template <typename V>
  HWY_INLINE static auto Covers(V x) {
    return hn::Abs(x) < Splat<V>(ByPrecision<V>(87, 708));
  }
  template <typename V>
  HWY_INLINE static V FixUp(V x, V y) {
    return hn::IfThenElse(Covers(x), y, Exp(x));
  }
};

// 1 / (1 + e^-x), times x for SiLU.
template <bool kTimesX>
struct Logistic : ExpFunction {
  template <typename V>
  HWY_INLINE static V Of(V x) {
    return Quotient(x, ExpFunction::Of(hn::Neg(x)));
  }
  template <typename V>
  HWY_INLINE static V FixUp(V x, V y) {
    const V raised = AtLeast(x, kSiluFloor);
    return hn::IfThenElse(Covers(x), y, Quotient(raised, Exp(hn::Neg(x))));
  }
  template <typename V>
  HWY_INLINE static V Quotient(V x, V power) {
    return (kTimesX ? x : Splat<V>(1)) / (Splat<V>(1) + power);
  }
};

// Highway's is for positive finite numbers only.
template <typename V>
HWY_INLINE V Log(V x) {
  const V zero = Splat<V>(0);
  const V infinity = Splat<V>(std::numeric_limits<double>::infinity());
  const V nan = Splat<V>(std::numeric_limits<double>::quiet_NaN());
  const V special = hn::IfThenElse(x == zero, hn::Neg(infinity),
                                   hn::IfThenElse(x < zero, nan, x));
  return hn::IfThenElse(hn::And(x > zero, x < infinity),
                        hn::Log(hn::DFromV<V>(), x), special);
}

// Zero is left to libm too, which minds its sign.
HWY_INLINE auto Between(Doubles x, double low, double high) {
  return hn::And(hn::And(x > Splat<Doubles>(low), x < Splat<Doubles>(high)),
                 x != Splat<Doubles>(0));
}

HWY_NOINLINE Doubles FromLibm(double (*function)(double), Doubles x, Doubles y,
                              double low, double high) {
  std::array<double, kLanesOf<double>> in;
  std::array<double, kLanesOf<double>> out;
  hn::StoreU(x, kTagOf<double>, in.data());
  hn::StoreU(y, kTagOf<double>, out.data());
  for (size_t i = 0; i < in.size(); ++i) {
    if (!(in[i] > low && in[i] < high) || in[i] == 0) out[i] = function(in[i]);
  }
  return hn::LoadU(kTagOf<double>, out.data());
}

HWY_INLINE Doubles Sinh(Doubles x) {
  const Doubles e = Exponential<Doubles>(hn::Abs(x)).LessOne();
  const Doubles twice = e + e / (e + Splat<Doubles>(1));
  return hn::CopySignToAbs(Splat<Doubles>(0.5) * twice, x);
}

HWY_INLINE Doubles Cosh(Doubles x) {
  const Doubles e = Exponential<Doubles>(x).Value();
  return Splat<Doubles>(0.5) * (e + Splat<Doubles>(1) / e);
}

HWY_INLINE Doubles Tan(Doubles x) {
  const Angle angle(x);
  return angle.sine / angle.cosine;
}

// Defines the function `name`, whose `formula` of x holds in (low, high).
#define TP_PARTIAL(name, formula, low, high)                                   \
  struct name##_function {                                                     \
    HWY_INLINE static Doubles Of(Doubles x) { return formula; }                \
    HWY_INLINE static auto Covers(Doubles x) { return Between(x, low, high); } \
    HWY_INLINE static Doubles FixUp(Doubles x, Doubles y) {                    \
      return FromLibm([](double z) { return std::name(z); }, x, y, low, high); \
    }                                                                          \
  }
constexpr auto kWide = kTagOf<double>;
constexpr double kHuge = std::numeric_limits<float>::max();
constexpr double kTurns = Angle::kMaxAngle;
TP_PARTIAL(sin, Angle(x).sine, -kTurns, kTurns);
TP_PARTIAL(cos, Angle(x).cosine, -kTurns, kTurns);
TP_PARTIAL(tan, Tan(x), -kTurns, kTurns);
TP_PARTIAL(expm1, Exponential<Doubles>(x).LessOne(), -700, 700);
TP_PARTIAL(sinh, Sinh(x), -700, 700);
TP_PARTIAL(cosh, Cosh(x), -700, 700);
TP_PARTIAL(log1p, hn::Log1p(kWide, x), -1, kHuge);
TP_PARTIAL(log2, hn::Log2(kWide, x), 0, kHuge);
TP_PARTIAL(log10, hn::Log10(kWide, x), 0, kHuge);
TP_PARTIAL(asin, hn::Asin(kWide, x), -1, 1);
TP_PARTIAL(acos, hn::Acos(kWide, x), -1, 1);
TP_PARTIAL(atan, hn::Atan(kWide, x), -kHuge, kHuge);
TP_PARTIAL(atanh, hn::Atanh(kWide, x), -1, 1);
#undef TP_PARTIAL

template <typename F>
constexpr MapLoop kOfDoubles = MapFunction<F, double, 2>;

template <typename T>
void SetForBothPrecisions(Loops& loops) {
  loops.map.Set("exp", kDtypeOf<T>, MapFunction<ExpFunction, T>);
  loops.map.Set("log", kDtypeOf<T>, MapFunction<Total<Log<VectorOf<T>>>, T, 2>);
  loops.map.Set("tanh", kDtypeOf<T>, MapFunction<Total<Tanh<VectorOf<T>>>, T>);
  loops.map.Set("nn.sigmoid", kDtypeOf<T>, MapFunction<Logistic<false>, T>);
  loops.map.Set("nn.silu", kDtypeOf<T>, MapFunction<Logistic<true>, T>);
  loops.norm.Set(
      "nn", kDtypeOf<T>,
      {.softmax = {Softmaxes<T>::Softmax, Softmaxes<T>::template Panel<false>},
       .log_softmax = {Softmaxes<T>::LogSoftmax,
                       Softmaxes<T>::template Panel<true>},
       .layer_norm = Norms<T>::LayerNorm});
  loops.attention.Set("nn", kDtypeOf<T>, kAttentionLoops<T>);
}

}  // namespace

void InstallMath(Loops& loops) {
  SetForBothPrecisions<float>(loops);
  SetForBothPrecisions<double>(loops);
  loops.map.Set("streamed exp", kFloat32,
                MapFunction<ExpFunction, float, 4, true>);
  loops.map.Set("streamed tanh", kFloat32,
                MapFunction<Total<Tanh<Floats>>, float, 4, true>);
  loops.map.Set("erf", kFloat32, MapFunction<Total<Erf>, float, 2>);
  loops.map.Set("nn.gelu", kFloat32, MapFunction<Total<Gelu>, float>);
  loops.map.Set("nn.gelu approximate", kFloat32,
                MapFunction<Total<GeluTanh>, float>);

  // Only these two are as exact as libm is in float64.
  loops.map.Set("sin", kDtypeOf<double>, kOfDoubles<sin_function>);
  loops.map.Set("cos", kDtypeOf<double>, kOfDoubles<cos_function>);
#define TP_IN_DOUBLE(name) \
  loops.map.Set(#name, kFloat32, MapInDouble<kOfDoubles<name##_function>>)
  TP_IN_DOUBLE(sin);
  TP_IN_DOUBLE(cos);
  TP_IN_DOUBLE(tan);
  TP_IN_DOUBLE(expm1);
  TP_IN_DOUBLE(sinh);
  TP_IN_DOUBLE(cosh);
  TP_IN_DOUBLE(log1p);
  TP_IN_DOUBLE(log2);
  TP_IN_DOUBLE(log10);
  TP_IN_DOUBLE(asin);
  TP_IN_DOUBLE(acos);
  TP_IN_DOUBLE(atan);
  TP_IN_DOUBLE(atanh);
#undef TP_IN_DOUBLE
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
