// Vector loops for layer norm and RMS norm.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_LAYER_NORM_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_LAYER_NORM_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_LAYER_NORM_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_LAYER_NORM_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "hwy/highway.h"
#include "plugins/cpu/simd/vector/math-inl.h"
#include "plugins/cpu/simd/vector/row_passes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

template <typename T>
class Norms {
 public:
  static void LayerNorm(void* result, const void* input, int64_t all,
                        int64_t count, const void* weight, const void* bias,
                        double eps, bool centered) {
    InTiles<T>(result, input, all, count,
               [&](T* out, const T* in, int64_t rows, int64_t, BackgroundIo& io)
                   HWY_ATTR {
                     LayerNormOfRows(
                         out, in, rows, count, static_cast<const T*>(weight),
                         static_cast<const T*>(bias), eps, centered, io);
                   });
  }

 private:
  using V = VectorOf<T>;
  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr int64_t kLanes = kLanesOf<T>;
  static constexpr int64_t kStep = 4 * kLanes;
  static constexpr int64_t kStepBytes = kStep * sizeof(T);
  // Up to this length, a sum in each lane is as exact as a pairwise one.
  static constexpr int64_t kBlock = 16 * kStep;

  HWY_INLINE static V Load(const T* from) { return hn::LoadU(kTag, from); }

  // The sums of x - origin and, if asked, of its square.
  struct Moments {
    T first;
    T second;
  };

  template <bool kSquares>
  HWY_INLINE static Moments MomentsOf(const T* in, int64_t count, T origin,
                                      BackgroundIo& io) {
    Moments moments = {0, 0};
    if (count < kLanes) {
      for (int64_t i = 0; i < count; ++i) {
        moments.first += in[i] - origin;
        moments.second += (in[i] - origin) * (in[i] - origin);
      }
      return moments;
    }
    if (count > kBlock) {
      return MomentsOfHalves<kSquares>(in, count, origin, io);
    }
    const auto load = [&](int64_t i) HWY_ATTR {
      return kSquares ? Load(in + i) - hn::Set(kTag, origin) : Load(in + i);
    };
    V first = OwnLanes(load(count - kLanes), count);
    V second = first * first;
    int64_t i = 0;
    for (; i + kStep < count; i += kStep) {
      if (kSquares) io.Step<kStepBytes / 2>();
      const V a = load(i);
      const V b = load(i + kLanes);
      const V c = load(i + 2 * kLanes);
      const V d = load(i + 3 * kLanes);
      first += (a + b) + (c + d);
      second += hn::MulAdd(a, a, b * b) + hn::MulAdd(c, c, d * d);
    }
    for (; i + kLanes < count; i += kLanes) {
      const V x = load(i);
      first += x;
      second = hn::MulAdd(x, x, second);
    }
    moments.first = hn::GetLane(hn::SumOfLanes(kTag, first));
    if (kSquares) moments.second = hn::GetLane(hn::SumOfLanes(kTag, second));
    return moments;
  }

  template <bool kSquares>
  HWY_NOINLINE static Moments MomentsOfHalves(const T* in, int64_t count,
                                              T origin, BackgroundIo& io) {
    const int64_t half = count / 2 / kStep * kStep;
    const Moments a = MomentsOf<kSquares>(in, half, origin, io);
    const Moments b = MomentsOf<kSquares>(in + half, count - half, origin, io);
    return {a.first + b.first, a.second + b.second};
  }

  // Each step of a row waits for the one before, so a few rows take each step
  // together.
  HWY_NOINLINE static void LayerNormOfRows(T* out, const T* in, int64_t rows,
                                           int64_t count, const T* weight,
                                           const T* bias, double eps,
                                           bool centered, BackgroundIo& io) {
    constexpr int64_t kRows = 8;
    const auto length = static_cast<T>(count);
    for (; rows > 0; rows -= kRows) {
      const int64_t group = std::min(rows, kRows);
      std::array<T, kRows> means{};
      // What rounding left of the mean, which matters if it dwarfs the spread.
      std::array<T, kRows> rests;
      std::array<T, kRows> scales;
      for (int64_t i = 0; centered && i < group; ++i) {
        means[i] =
            MomentsOf<false>(in + i * count, count, 0, io).first / length;
      }
      for (int64_t i = 0; i < group; ++i) {
        const auto [first, second] =
            MomentsOf<true>(in + i * count, count, means[i], io);
        rests[i] = centered ? first / length : 0;
        const T variance =
            std::max<T>(second / length - rests[i] * rests[i], 0);
        scales[i] = 1 / std::sqrt(variance + static_cast<T>(eps));
      }
      for (int64_t i = 0; i < group; ++i, in += count, out += count) {
        Normalize(out, in, weight, bias, count, means[i], rests[i], scales[i],
                  io);
      }
    }
  }

  HWY_INLINE static void Normalize(T* out, const T* in, const T* weight,
                                   const T* bias, int64_t count, T mean, T rest,
                                   T scale, BackgroundIo& io) {
    const auto at = [&](auto tag, int64_t i) HWY_ATTR {
      const auto x =
          hn::LoadU(tag, in + i) - hn::Set(tag, mean) - hn::Set(tag, rest);
      return hn::MulAdd(x * hn::Set(tag, scale), hn::LoadU(tag, weight + i),
                        hn::LoadU(tag, bias + i));
    };
    if (count < kLanes) {
      constexpr hn::CappedTag<T, 1> kOne;
      for (int64_t i = 0; i < count; ++i)
        hn::StoreU(at(kOne, i), kOne, out + i);
      return;
    }
    const V tail = at(kTag, count - kLanes);
    int64_t i = 0;
    for (; i + kStep < count; i += kStep) {
      io.Step<kStepBytes / 2>();
#pragma GCC unroll 4
      for (int64_t j = 0; j < kStep; j += kLanes) {
        hn::StoreU(at(kTag, i + j), kTag, out + i + j);
      }
    }
    for (; i + kLanes < count; i += kLanes) {
      hn::StoreU(at(kTag, i), kTag, out + i);
    }
    hn::StoreU(tail, kTag, out + count - kLanes);
  }
};

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
