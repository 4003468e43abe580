// Vector loops that only move elements. They access memory as bytes, which may
// have any alignment.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_COPY_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_COPY_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_COPY_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_COPY_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A StreamLoop. Only whole cache lines can bypass the caches.
inline void StreamBytes(std::byte* out, const std::byte* in, int64_t bytes) {
  constexpr hn::ScalableTag<uint8_t> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  constexpr int64_t kLine = 64;
  const auto to_line = -reinterpret_cast<intptr_t>(out) & (kLine - 1);
  int64_t done = std::min<int64_t>(bytes, to_line);
  if (done > 0) std::memcpy(out, in, done);
  for (; done + kLine <= bytes; done += kLine) {
    for (int64_t i = 0; i < kLine; i += kLanes) {
      hn::Stream(
          hn::LoadU(kTag, reinterpret_cast<const uint8_t*>(in + done + i)),
          kTag, reinterpret_cast<uint8_t*>(out + done + i));
    }
  }
  if (done < bytes) std::memcpy(out + done, in + done, bytes - done);
}

// Transposes elements of the size of T, in squares with sides of 128 bits,
// within which the shuffles work. A wider vector takes its upper half from the
// square below.
template <typename T>
class Transposition {
 public:
  // A TransposeLoop.
  static void Run(std::byte* out, int64_t out_stride, const std::byte* in,
                  int64_t in_stride, int64_t rows, int64_t columns) {
    const Transposition t(out, out_stride, in, in_stride);
    int64_t row = 0;
    int64_t column = 0;
    if (columns >= kSide && rows >= kSide) {
      if (rows >= kSquares * kSide) return t.Whole<kSquares>(rows, columns);
      return t.Whole<1>(rows, columns);
    }
    if (columns < kSide && in_stride == columns * kSize) {
      // Loads run on into the next rows, so they must stop short of the end.
      for (; (row + kSquares * kSide) * columns + kSide <= rows * columns;
           row += kSquares * kSide) {
        t.Block<kSquares>(t.To(row, 0), t.From(row, 0), kSide, columns);
      }
    } else if (rows < kSide && out_stride == rows * kSize) {
      // Here it is the stores that run on, and the next store overwrites the
      // excess.
      for (; (column + kSide) * rows + kSide <= rows * columns;
           column += kSide) {
        t.Block<1>(t.To(0, column), t.From(0, column), rows, kSide);
      }
    }
    for (int64_t j = column; j < columns; ++j) {
      for (int64_t i = row; i < rows; ++i) {
        std::memcpy(t.To(i, j), t.From(i, j), kSize);
      }
    }
  }

 private:
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int kSide = 16 / kSize;
  static constexpr int kSquares =
      hn::MaxLanes(hn::CappedTag<uint8_t, 32>()) / 16;

  Transposition(std::byte* out, int64_t out_stride, const std::byte* in,
                int64_t in_stride)
      : out_(reinterpret_cast<uint8_t*>(out)),
        out_stride_(out_stride),
        in_(reinterpret_cast<const uint8_t*>(in)),
        in_stride_(in_stride) {}

  const uint8_t* From(int64_t i, int64_t j) const {
    return in_ + i * in_stride_ + j * kSize;
  }
  uint8_t* To(int64_t i, int64_t j) const {
    return out_ + j * out_stride_ + i * kSize;
  }

  // The last blocks overlap the others.
  template <int kCount>
  HWY_INLINE void Whole(int64_t rows, int64_t columns) const {
    constexpr int64_t kHeight = kCount * kSide;
    for (int64_t i = 0; i < rows; i += kHeight) {
      const int64_t row = std::min(i, rows - kHeight);
      uint8_t* to = To(row, 0);
      const uint8_t* last = From(row, columns - kSide);
      for (const uint8_t* from = From(row, 0); from < last;
           from += kSide * kSize) {
        Block<kCount>(to, from, kSide, kSide);
        to += kSide * out_stride_;
      }
      Block<kCount>(To(row, columns - kSide), last, kSide, kSide);
    }
  }

  // Transposes kCount squares. It reads only the first `loads` rows of each,
  // and writes only the first `stores` rows of the result.
  template <int kCount>
  HWY_INLINE void Block(uint8_t* to, const uint8_t* first, int64_t loads,
                        int64_t stores) const {
    constexpr hn::Full128<uint8_t> kHalf;
    constexpr hn::CappedTag<uint8_t, 16 * kCount> kBytes;
    constexpr hn::Repartition<T, decltype(kBytes)> kTag;
    std::array<hn::Vec<decltype(kTag)>, kSide> x;
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) {
      const uint8_t* from =
          first + std::min<int64_t>(i, loads - 1) * in_stride_;
      if constexpr (kCount == 1) {
        x[i] = hn::BitCast(kTag, hn::LoadU(kHalf, from));
      } else {
        const auto upper = hn::LoadU(kHalf, from + kSide * in_stride_);
        x[i] = hn::BitCast(kTag,
                           hn::Combine(kBytes, upper, hn::LoadU(kHalf, from)));
      }
    }
#pragma GCC unroll 4
    for (int round = 1; round < kSide; round *= 2) {
      const auto y = x;
#pragma GCC unroll 8
      for (int i = 0; i < kSide / 2; ++i) {
        x[2 * i] = hn::InterleaveLower(kTag, y[i], y[i + kSide / 2]);
        x[2 * i + 1] = hn::InterleaveUpper(kTag, y[i], y[i + kSide / 2]);
      }
    }
#pragma GCC unroll 16
    for (int j = 0; j < kSide; ++j) {
      if (j < stores) {
        hn::StoreU(hn::BitCast(kBytes, x[j]), kBytes, to + j * out_stride_);
      }
    }
  }

  uint8_t* out_;
  int64_t out_stride_;
  const uint8_t* in_;
  int64_t in_stride_;
};

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
