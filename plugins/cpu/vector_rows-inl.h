// Vector loops that reduce a row: folds, softmax and layer norm.

// Compiled once for each instruction set, so the guard toggles.
#if defined(PLUGINS_CPU_VECTOR_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUGINS_CPU_VECTOR_ROWS_INL_H_
#undef PLUGINS_CPU_VECTOR_ROWS_INL_H_
#else
#define PLUGINS_CPU_VECTOR_ROWS_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>

#include "hwy/highway.h"
#include "plugins/cpu/arithmetic.h"
#include "plugins/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

// The pairwise sum of the elements, or of their squares.
template <typename T, bool kSquares = false>
T Sum(const T* in, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  constexpr int64_t kStep = 4 * kLanes;
  if (count > 32 * kStep) {
    const int64_t half = count / 2 / kStep * kStep;
    return Sum<T, kSquares>(in, half) +
           Sum<T, kSquares>(in + half, count - half);
  }
  const auto add = [&](auto total, int64_t i) HWY_ATTR {
    const auto x = hn::LoadU(kTag, in + i);
    return kSquares ? hn::MulAdd(x, x, total) : total + x;
  };
  auto a = hn::Zero(kTag);
  auto b = a;
  auto c = a;
  auto d = a;
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    a = add(a, i);
    b = add(b, i + kLanes);
    c = add(c, i + 2 * kLanes);
    d = add(d, i + 3 * kLanes);
  }
  for (; i + kLanes <= count; i += kLanes) a = add(a, i);
  T rest = 0;
  for (; i < count; ++i) rest += kSquares ? in[i] * in[i] : in[i];
  return hn::GetLane(hn::SumOfLanes(kTag, (a + b) + (c + d))) + rest;
}

// The largest or smallest of one or more elements; NaN if there is any.
template <typename T, bool kLargest>
T Extreme(const T* in, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  if (count < 2 * kLanes) {
    T best = in[0];
    for (int64_t i = 1; i < count; ++i) {
      best = kLargest ? kMaximum(best, in[i]) : kMinimum(best, in[i]);
    }
    return best;
  }
  const auto pick = [](auto a, auto b) HWY_ATTR {
    return kLargest ? hn::Max(a, b) : hn::Min(a, b);
  };
  // Starting with the last elements covers the tail; some are then seen twice.
  auto a = hn::LoadU(kTag, in + count - 2 * kLanes);
  auto b = hn::LoadU(kTag, in + count - kLanes);
  auto nan = hn::Or(hn::IsNaN(a), hn::IsNaN(b));
  for (int64_t i = 0; i + 2 * kLanes < count; i += 2 * kLanes) {
    const auto x = hn::LoadU(kTag, in + i);
    const auto y = hn::LoadU(kTag, in + i + kLanes);
    nan = hn::Or(nan, hn::Or(hn::IsNaN(x), hn::IsNaN(y)));
    a = pick(a, x);
    b = pick(b, y);
  }
  if (!hn::AllFalse(kTag, nan)) return std::numeric_limits<T>::quiet_NaN();
  return hn::GetLane(kLargest ? hn::MaxOfLanes(kTag, pick(a, b))
                              : hn::MinOfLanes(kTag, pick(a, b)));
}

inline void Softmax(float* out, const float* in, int64_t count) {
  const Floats largest = Splat(Extreme<float, true>(in, count));
  Transform(out, in, count,
            [&](Floats x) HWY_ATTR { return BoundedExp(x - largest); });
  const float scale = 1 / Sum(out, count);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] *= scale;
}

inline void Attend(float* scores, const uint8_t* mask, int64_t count,
                   float scale) {
  if (mask == nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) scores[i] *= scale;
  } else if (std::all_of(mask, mask + count, std::logical_not())) {
    std::fill_n(scores, count, 0.0F);
    return;
  } else {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float scaled = scores[i] * scale;
      scores[i] = mask[i] != 0 ? scaled : -kInfinity;
    }
  }
  Softmax(scores, scores, count);
}

inline void LayerNorm(float* out, const float* in, const float* weight,
                      const float* bias, int64_t count, float eps) {
  const auto length = static_cast<float>(count);
  const float mean = Sum(in, count) / length;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = in[i] - mean;
  // What rounding left of the mean, which matters if it dwarfs the spread.
  const float rest = Sum(out, count) / length;
  const float variance = Sum<float, true>(out, count) / length - rest * rest;
  const float scale = 1 / std::sqrt(std::max(variance, 0.0F) + eps);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    out[i] = (out[i] - rest) * scale * weight[i] + bias[i];
  }
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
