// Vector loops that reduce a row: folds, softmax and layer norm.

// Compiled once for each instruction set, so the guard toggles.
#if defined(PLUGINS_CPU_VECTOR_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUGINS_CPU_VECTOR_ROWS_INL_H_
#undef PLUGINS_CPU_VECTOR_ROWS_INL_H_
#else
#define PLUGINS_CPU_VECTOR_ROWS_INL_H_
#endif

#include <algorithm>
#include <array>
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

// Of a row of one vector or more. Its last vector overlaps the others, which
// spares a scalar tail. Max may drop a NaN, but the sum spreads it anyway.
inline void SoftmaxOfVectors(float* out, const float* in, int64_t count) {
  // Up to this length, a sum in each lane is as exact as Sum is.
  constexpr int64_t kShortRow = 64 * kFloatLanes;
  const auto load = [](const float* from)
                        HWY_ATTR { return hn::LoadU(kFloatTag, from); };
  const int64_t last = count - kFloatLanes;
  Floats largest = load(in + last);
  Floats other = load(in);
  int64_t i = kFloatLanes;
  for (; i + kFloatLanes < last; i += 2 * kFloatLanes) {
    largest = hn::Max(largest, load(in + i));
    other = hn::Max(other, load(in + i + kFloatLanes));
  }
  if (i < last) other = hn::Max(other, load(in + i));
  largest = hn::MaxOfLanes(kFloatTag, hn::Max(largest, other));

  const Floats tail = BoundedExp(load(in + last) - largest);
  Floats total = hn::IfThenZeroElse(
      hn::FirstN(kFloatTag, -count & (kFloatLanes - 1)), tail);
#pragma GCC unroll 2
  for (i = 0; i < last; i += kFloatLanes) {
    const Floats power = BoundedExp(load(in + i) - largest);
    hn::StoreU(power, kFloatTag, out + i);
    total += power;
  }
  if (count > kShortRow) {
    hn::StoreU(tail, kFloatTag, out + last);
    total = Splat(Sum(out, count));
  } else {
    total = hn::SumOfLanes(kFloatTag, total);
  }
  const Floats scale = Splat(1) / total;
  for (i = 0; i < last; i += kFloatLanes) {
    hn::StoreU(load(out + i) * scale, kFloatTag, out + i);
  }
  hn::StoreU(tail * scale, kFloatTag, out + last);
}

inline void Softmax(float* out, const float* in, int64_t count) {
  if (count >= kFloatLanes) return SoftmaxOfVectors(out, in, count);
  std::array<float, kFloatLanes> lanes;
  for (int64_t i = 0; i < kFloatLanes; ++i) {
    lanes[i] = i < count ? in[i] : -kInfinity;
  }
  SoftmaxOfVectors(lanes.data(), lanes.data(), kFloatLanes);
  for (int64_t i = 0; i < kFloatLanes; ++i) {
    if (i < count) out[i] = lanes[i];
  }
}

inline void SoftmaxColumns(float* out, const float* in, int64_t stride,
                           int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = 512;
  std::array<float, kWidth> factors;  // At first, the largest elements.
  std::array<double, kWidth> totals;
  for (; columns > 0; columns -= kWidth, in += kWidth, out += kWidth) {
    const int64_t count = std::min(columns, kWidth);
    std::copy_n(in, count, factors.begin());
    std::fill_n(totals.begin(), count, 0);
    for (int64_t row = 1; row < rows; ++row) {
      const float* x = in + row * stride;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        factors[i] = factors[i] < x[i] ? x[i] : factors[i];
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      const float* x = in + row * stride;
      float* y = out + row * stride;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) y[i] = x[i] - factors[i];
      Transform(y, y, count, [](Floats z) HWY_ATTR { return BoundedExp(z); });
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) totals[i] += y[i];
    }
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      factors[i] = 1 / static_cast<float>(totals[i]);
    }
    for (int64_t row = 0; row < rows; ++row) {
      float* y = out + row * stride;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) y[i] *= factors[i];
    }
  }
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
