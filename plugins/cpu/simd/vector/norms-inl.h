// Vector loops for softmax and layer norm.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_NORMS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_NORMS_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_NORMS_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_NORMS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

// Keeps memory busy while a loop computes on rows that are in cache. At each
// Step, a cache line at a time, it prefetches the rows at `next`, and copies
// the previous rows' results from `in` to `out`, past the caches.
class BackgroundIo {
 public:
  static constexpr int64_t kLine = 64;

  explicit BackgroundIo(const void* next)
      : next_(reinterpret_cast<uintptr_t>(next)) {}
  // `bytes` is a line at least.
  BackgroundIo(const void* next, void* out, const void* in, int64_t bytes)
      : BackgroundIo(next) {
    const auto head = -reinterpret_cast<intptr_t>(out) & (kLine - 1);
    std::memcpy(out, in, head);
    out_ = static_cast<uint8_t*>(out) + head;
    in_ = static_cast<const uint8_t*>(in) + head;
    bytes_ = bytes - head;
  }

  // Moves on by the lines that kBytes fill, or by one.
  template <int64_t kBytes>
  HWY_INLINE void Step() {
    constexpr hn::ScalableTag<uint8_t> kTag;
    const uint8_t* in = in_;
    uint8_t* out = out_;
    const int64_t last = bytes_ - kLine;
    int64_t at = done_;
#pragma GCC unroll 4
    for (int64_t moved = 0; moved < kBytes; moved += kLine, at += kLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_ + at), 0, 2);
      if (at > last) continue;
#pragma GCC unroll 4
      for (size_t i = 0; i < kLine; i += hn::MaxLanes(kTag)) {
        hn::Stream(hn::LoadU(kTag, in + at + i), kTag, out + at + i);
      }
    }
    done_ = at;
  }

  // Writes whatever is left.
  void Finish() {
    while (done_ + kLine <= bytes_) Step<kLine>();
    const int64_t whole = bytes_ / kLine * kLine;
    if (whole < bytes_) std::memcpy(out_ + whole, in_ + whole, bytes_ - whole);
  }

 private:
  uintptr_t next_;  // It may be past the end, as fetching cannot fault.
  uint8_t* out_ = nullptr;
  const uint8_t* in_ = nullptr;
  int64_t bytes_ = 0;
  int64_t done_ = 0;
};

// Softmax and layer norm for elements of type T. Each makes several passes over
// a row, and only the first reads memory. So the later passes step a
// BackgroundIo, or prefetch the next panel.
template <typename T>
class Norms {
 public:
  static NormLoops Loops() {
    return {Softmax, LogSoftmax, LayerNorm, SoftmaxPanel};
  }

  static void Softmax(void* out, const void* in, int64_t rows, int64_t count) {
    InTiles(out, in, rows, count, InVectors<SoftmaxOfVectors>);
  }

  static void LogSoftmax(void* out, const void* in, int64_t rows,
                         int64_t count) {
    InTiles(out, in, rows, count, InVectors<LogSoftmaxOfVectors>);
  }

  static void LayerNorm(void* result, const void* input, int64_t all,
                        int64_t count, const void* weight, const void* bias,
                        double eps, bool centered) {
    InTiles(result, input, all, count,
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
  static constexpr int64_t kTile = 4096 / sizeof(T);

  // A result of many tiles is written past the caches, each tile while the next
  // is computed. The memory of the last two tiles serves as the double buffer.
  template <typename Function>
  HWY_INLINE static void InTiles(void* result, const void* input, int64_t rows,
                                 int64_t count, const Function& function) {
    auto* out = static_cast<T*>(result);
    const auto* in = static_cast<const T*>(input);
    if (rows * count >= 16 * kTile && rows >= 4 && out != in) {
      const int64_t step = (kTile + count - 1) / count;
      const int64_t tile = step * count;
      T* room = out + rows * count - tile;
      T* other = room - tile;
      BackgroundIo io(in + tile);
      for (; rows >= 3 * step; rows -= step, in += tile, out += tile) {
        function(room, in, step, count, io);
        io.Finish();
        io = BackgroundIo(in + 2 * tile, out, room, tile * sizeof(T));
        std::swap(room, other);
      }
      io.Finish();
      hwy::FlushStream();
    }
    BackgroundIo io(in + rows * count);
    function(out, in, rows, count, io);
  }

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

  // A row of one vector or more is covered by vectors from its start, and by
  // one at its end. This zeroes the lanes in which that overlaps the others.
  HWY_INLINE static V OwnLanes(V last, int64_t count) {
    return hn::IfThenZeroElse(hn::FirstN(kTag, -count & (kLanes - 1)), last);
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

  static void SoftmaxPanel(std::byte* out, int64_t out_stride,
                           const std::byte* in, int64_t in_stride, int64_t rows,
                           std::byte* room) {
    constexpr int64_t kBytes = NormLoops::kPanelBytes;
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
          const V power = RaisedExp(Load(at) - factors[j]);
          hn::StoreU(power, kTag, at);
          sums[j] += power;
        }
      }
      for (int j = 0; j < kVectors; ++j) totals[j].Add(sums[j]);
    }
    for (int j = 0; j < kVectors; ++j) factors[j] = Splat<V>(1) / totals[j].sum;
    for (int64_t row = 0; row < rows; ++row) {
      T* to = reinterpret_cast<T*>(out + row * out_stride);
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
        hn::StoreU(Load(panel + row * kWidth + j * kLanes) * factors[j], kTag,
                   to + j * kLanes);
      }
    }
  }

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
