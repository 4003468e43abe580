// The loops of convolution and pooling in plain C++.

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/window_loops.h"

namespace tp::cpu {
namespace {

constexpr int64_t kWindowLanes = 8;

template <typename T, bool kLanewise, bool kWeighted>
void SumWindows(const Windows& windows) {
  for (const Offsets& position : windows.positions) {
    std::array<T, kWindowLanes> sums{};
    for (const Offsets& tap : windows.taps) {
      const void* x = windows.x + (position.input + tap.input);
      for (int64_t i = 0; i < kWindowLanes; ++i) {
        const T weight =
            kWeighted ? Element<T>(windows.weights + tap.panel, i) : 1;
        sums[i] += Element<T>(x, kLanewise ? i : 0) * weight;
      }
    }
    T* out = reinterpret_cast<T*>(windows.sums + position.panel);
    const void* before = windows.first ? windows.bias : static_cast<void*>(out);
    for (int64_t i = 0; i < kWindowLanes; ++i) {
      out[i] = Element<T>(before, i) + sums[i];
    }
  }
}

template <typename T, bool kIndices>
void SearchWindows(const Windows& windows) {
  using Limits = std::numeric_limits<T>;
  constexpr T kLowest =
      Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  for (const Offsets& position : windows.positions) {
    auto* where = reinterpret_cast<int64_t*>(windows.sums + position.panel);
    T* best = reinterpret_cast<T*>(where + (kIndices ? kWindowLanes : 0));
    if (windows.first) {
      std::fill_n(best, kWindowLanes, kLowest);
      if (kIndices) std::fill_n(where, kWindowLanes, -1);
    }
    for (const Offsets& tap : windows.taps) {
      const int64_t offset = position.input + tap.input;
      for (int64_t i = 0; i < kWindowLanes; ++i) {
        const T x = Element<T>(windows.x + offset, i);
        const bool wins = x > best[i] || (IsNan(x) && !IsNan(best[i]));
        best[i] = wins ? x : best[i];
        if (kIndices && (wins || where[i] < 0)) {
          where[i] = windows.indices[offset / sizeof x / kWindowLanes].input;
        }
      }
    }
  }
}

template <typename T>
void SetSums(Loops& loops) {
  loops.window.Set("nn.conv", kDtypeOf<T>,
                   {SumWindows<T, false, true>, kWindowLanes, false});
  loops.window.Set("nn.conv lanewise", kDtypeOf<T>,
                   {SumWindows<T, true, true>, kWindowLanes, true});
  loops.window.Set("nn.sum_pool", kDtypeOf<T>,
                   {SumWindows<T, true, false>, kWindowLanes, true});
}

template <typename... T>
void SetMaxima(Loops& loops, Types<T...>) {
  (loops.window.Set("nn.max_pool", kDtypeOf<T>,
                    {SearchWindows<T, false>, kWindowLanes, true}),
   ...);
  (loops.window.Set("nn.argmax_pool", kDtypeOf<T>,
                    {SearchWindows<T, true>, kWindowLanes, true, true}),
   ...);
}

}  // namespace

void SetScalarWindows(Loops& loops) {
  SetSums<float>(loops);
  SetSums<double>(loops);
  SetMaxima(loops, kNumbers);
}

}  // namespace tp::cpu
