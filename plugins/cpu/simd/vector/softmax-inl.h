// Vector loops for softmax and its logarithm.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_SOFTMAX_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_SOFTMAX_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_SOFTMAX_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_SOFTMAX_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "hwy/highway.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/math-inl.h"
#include "plugins/cpu/simd/vector/row_passes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

template <typename T>
class Softmaxes {
 public:
  static void Softmax(void* out, const void* in, int64_t rows, int64_t count) {
    InTiles<T>(out, in, rows, count, InVectors<SoftmaxOfVectors>);
  }

  static void LogSoftmax(void* out, const void* in, int64_t rows,
                         int64_t count) {
    InTiles<T>(out, in, rows, count, InVectors<LogSoftmaxOfVectors>);
  }

  template <bool kLog>
  static void Panel(std::byte* out, int64_t out_stride, const std::byte* in,
                    int64_t in_stride, int64_t rows, std::byte* room) {
    constexpr int64_t kBytes = SoftmaxLoops::kPanelBytes;
    constexpr int64_t kWidth = kBytes / sizeof(T);
    constexpr int kVectors = kWidth / kLanes;
    T* panel = reinterpret_cast<T*>(room);
    std::array<V, kVectors> factors;  // At first, the largest elements.
    factors.fill(Splat<V>(-std::numeric_limits<double>::infinity()));
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = reinterpret_cast<const T*>(in + row * in_stride);
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
        const V x = Load(from + j * kLanes);
        hn::StoreU(x, kTag, panel + row * kWidth + j * kLanes);
        factors[j] = hn::Max(factors[j], x);
      }
    }
    std::array<Total, kVectors> totals;
    totals.fill({hn::Zero(kTag), hn::Zero(kTag)});
    for (int64_t first = 0; first < rows; first += 8) {
      std::array<V, kVectors> sums;
      sums.fill(hn::Zero(kTag));
      for (int64_t row = first; row < std::min(first + 8, rows); ++row) {
        Fetch<kBytes>(in + row * in_stride, kBytes);
        Fetch<kBytes>(out + row * out_stride, 0);
#pragma GCC unroll 8
        for (int j = 0; j < kVectors; ++j) {
          T* at = panel + row * kWidth + j * kLanes;
          const V shifted = Load(at) - factors[j];
          const V power = RaisedExp(shifted);
          hn::StoreU(kLog ? shifted : power, kTag, at);
          sums[j] += power;
        }
      }
      for (int j = 0; j < kVectors; ++j) totals[j].Add(sums[j]);
    }
    for (int j = 0; j < kVectors; ++j) {
      factors[j] =
          kLog ? LogOfRaised(totals[j].sum) : Splat<V>(1) / totals[j].sum;
    }
    for (int64_t row = 0; row < rows; ++row) {
      T* to = reinterpret_cast<T*>(out + row * out_stride);
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
        const V x = Load(panel + row * kWidth + j * kLanes);
        hn::StoreU(kLog ? x - factors[j] : x * factors[j], kTag,
                   to + j * kLanes);
      }
    }
  }

 private:
  using V = VectorOf<T>;
  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr int64_t kLanes = kLanesOf<T>;
  static constexpr int64_t kStep = 4 * kLanes;
  static constexpr int64_t kStepBytes = kStep * sizeof(T);

  // Applies a softmax to each row, after filling a short one up to a vector.
  template <auto kOfVectors>
  static void InVectors(T* out, const T* in, int64_t rows, int64_t count,
                        BackgroundIo& io) {
    for (; rows > 0; --rows, in += count, out += count) {
      if (count >= kLanes) {
        kOfVectors(out, in, count, io);
        continue;
      }
      std::array<T, kLanes> lanes;
      lanes.fill(-std::numeric_limits<T>::infinity());
      std::memcpy(lanes.data(), in, count * sizeof(T));
      kOfVectors(lanes.data(), lanes.data(), kLanes, io);
      std::memcpy(out, lanes.data(), count * sizeof(T));
    }
  }

  HWY_INLINE static V Load(const T* from) { return hn::LoadU(kTag, from); }

  // Into the second-level cache. It cannot fault.
  template <int64_t kBytes>
  HWY_INLINE static void Fetch(const void* from, int64_t offset) {
    for (int64_t i = 0; i < kBytes; i += 64) {
      const auto address = reinterpret_cast<uintptr_t>(from) + offset + i;
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    }
  }

  // A sum of many vectors, whose rounding errors do not add up (Kahan).
  struct Total {
    HWY_INLINE void Add(V x) {
      const V term = x - excess;
      const V next = sum + term;
      excess = (next - sum) - term;
      sum = next;
    }

    V sum;
    V excess;
  };

  // Max may drop a NaN, but the sum spreads it anyway.
  HWY_INLINE static V Largest(const T* in, int64_t count) {
    V a = Load(in + count - kLanes);
    V b = a;
    int64_t i = 0;
    for (; i + kStep <= count; i += kStep) {
      a = hn::Max(a, hn::Max(Load(in + i), Load(in + i + kLanes)));
      b = hn::Max(
          b, hn::Max(Load(in + i + 2 * kLanes), Load(in + i + 3 * kLanes)));
    }
    for (; i + kLanes < count; i += kLanes) a = hn::Max(a, Load(in + i));
    return hn::MaxOfLanes(kTag, hn::Max(a, b));
  }

  HWY_NOINLINE static void SoftmaxOfVectors(T* out, const T* in, int64_t count,
                                            BackgroundIo& io) {
    const V largest = Largest(in, count);
    const int64_t last = count - kLanes;
    const bool ragged = count % kLanes != 0;
    const int64_t whole = count / kLanes * kLanes;
    const V tail =
        ragged ? RaisedExp(Load(in + last) - largest) : hn::Zero(kTag);
    Total total = {hn::Zero(kTag), hn::Zero(kTag)};
    int64_t i = 0;
    for (; i + kStep <= whole; i += kStep) {
      std::array<V, 4> x;
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        x[j] = RaisedExp(Load(in + i + j * kLanes) - largest);
      }
      // A load would stall behind a recent store whose address differs by a
      // multiple of the page size.
      io.Step<kStepBytes>();
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) hn::StoreU(x[j], kTag, out + i + j * kLanes);
      total.Add((x[0] + x[1]) + (x[2] + x[3]));
    }
    V rest = OwnLanes(tail, count);
    for (; i < whole; i += kLanes) {
      const V power = RaisedExp(Load(in + i) - largest);
      hn::StoreU(power, kTag, out + i);
      rest += power;
    }
    const V scale = Splat<V>(1) / hn::SumOfLanes(kTag, total.sum + rest);
#pragma GCC unroll 4
    for (i = 0; i < whole; i += kLanes) {
      hn::StoreU(Load(out + i) * scale, kTag, out + i);
    }
    if (ragged) hn::StoreU(tail * scale, kTag, out + last);
  }

  HWY_NOINLINE static void LogSoftmaxOfVectors(T* out, const T* in,
                                               int64_t count,
                                               BackgroundIo& io) {
    const V largest = Largest(in, count);
    const auto shifted = [&](int64_t i)
                             HWY_ATTR { return Load(in + i) - largest; };
    const V tail = shifted(count - kLanes);
    Total total = {OwnLanes(RaisedExp(tail), count), hn::Zero(kTag)};
    int64_t i = 0;
    for (; i + kStep < count; i += kStep) {
      io.Step<kStepBytes>();
      total.Add((RaisedExp(shifted(i)) + RaisedExp(shifted(i + kLanes))) +
                (RaisedExp(shifted(i + 2 * kLanes)) +
                 RaisedExp(shifted(i + 3 * kLanes))));
    }
    for (; i + kLanes < count; i += kLanes) total.Add(RaisedExp(shifted(i)));
    const T sum = hn::GetLane(hn::SumOfLanes(kTag, total.sum)) * T{1 / kRaised};
    const V logarithm = hn::Set(kTag, std::log(sum));
#pragma GCC unroll 4
    for (i = 0; i + kLanes < count; i += kLanes) {
      hn::StoreU(shifted(i) - logarithm, kTag, out + i);
    }
    hn::StoreU(tail - logarithm, kTag, out + count - kLanes);
  }

  // The logarithm of a sum of results of RaisedExp.
  HWY_INLINE static V LogOfRaised(V sum) {
    std::array<T, kLanes> lanes;
    hn::StoreU(sum, kTag, lanes.data());
    for (T& lane : lanes) lane = std::log(lane * T{1 / kRaised});
    return Load(lanes.data());
  }
};

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
