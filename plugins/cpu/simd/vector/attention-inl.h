// Vector loops for the rows of attention's scores.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_ATTENTION_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_ATTENTION_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_ATTENTION_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_ATTENTION_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <limits>

#include "hwy/highway.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/math-inl.h"
#include "plugins/cpu/simd/vector/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

template <typename T>
void Attend(void* row, const void* biases, const uint8_t* mask, int64_t count,
            double scale) {
  constexpr T kHidden = -std::numeric_limits<T>::infinity();
  auto* scores = static_cast<T*>(row);
  const auto factor = static_cast<T>(scale);
  if (const auto* bias = static_cast<const T*>(biases)) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      scores[i] = scores[i] * factor + bias[i];
    }
  } else {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) scores[i] *= factor;
  }
  if (mask != nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const T score = scores[i];
      scores[i] = mask[i] != 0 ? score : kHidden;
    }
  }
  if (std::all_of(scores, scores + count, [](T x) { return x == kHidden; })) {
    std::fill_n(scores, count, T{0});
  } else {
    Softmaxes<T>::Softmax(scores, scores, 1, count);
  }
}

template <typename T>
void AttendBackward(void* row, const void* weights, int64_t count,
                    double scale) {
  constexpr int64_t kLanes = kLanesOf<T>;
  auto* cotangent = static_cast<T*>(row);
  const auto* weight = static_cast<const T*>(weights);
  const auto add = [&](VectorOf<T> sum, int64_t i) HWY_ATTR {
    return hn::MulAdd(hn::LoadU(kTagOf<T>, weight + i),
                      hn::LoadU(kTagOf<T>, cotangent + i), sum);
  };
  auto even = hn::Zero(kTagOf<T>);
  auto odd = even;
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes) {
    even = add(even, done);
    odd = add(odd, done + kLanes);
  }
  T mean = hn::GetLane(hn::SumOfLanes(kTagOf<T>, even + odd));
  for (; done < count; ++done) mean += weight[done] * cotangent[done];

  const auto factor = static_cast<T>(scale);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    cotangent[i] = (cotangent[i] - mean) * weight[i] * factor;
  }
}

template <typename T>
inline constexpr AttentionLoops kAttentionLoops = {Attend<T>,
                                                   AttendBackward<T>};

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
