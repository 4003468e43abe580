// Vector loops for matrices: the matmul microkernel, and transposition.

// Compiled once for each instruction set, so the guard toggles.
#if defined(PLUGINS_CPU_VECTOR_MATRIX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUGINS_CPU_VECTOR_MATRIX_INL_H_
#undef PLUGINS_CPU_VECTOR_MATRIX_INL_H_
#else
#define PLUGINS_CPU_VECTOR_MATRIX_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "plugins/cpu/loops.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
class Product {
 public:
  static ProductLoops Loops() {
    return {kWidth, Packed, Pack, ByRows, ByColumns, Unpacked<>};
  }

 private:
  using Vector = hn::Vec<hn::ScalableTag<T>>;
  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr int64_t kLanes = hn::MaxLanes(kTag);
  static constexpr int64_t kWidth = 2 * kLanes;

  // kRows x kWidth of the result. With six rows its sums take twelve of the
  // sixteen registers that AVX2 has, and keep two multipliers busy.
  template <int kRows, bool kFetches>
  HWY_INLINE static void Panel(const Strip& strip, const T* b, T* c,
                               int64_t c_stride) {
    const T* a = static_cast<const T*>(strip.a);
    const int64_t a_stride = strip.a_stride;
    std::array<Vector, kRows> left;
    std::array<Vector, kRows> right;
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      left[row] = right[row] = hn::Zero(kTag);
      hwy::Prefetch(c + row * c_stride + kWidth - 1);
    }
    const std::byte* ahead = strip.ahead;
#pragma GCC unroll 4
    for (int64_t k = 0; k < strip.depth; ++k) {
      if constexpr (kFetches) {
        __builtin_prefetch(ahead, 0, 2);  // Into the second-level cache.
        ahead += strip.ahead_step;
      }
      const Vector b_left = hn::LoadU(kTag, b + k * kWidth);
      const Vector b_right = hn::LoadU(kTag, b + k * kWidth + kLanes);
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const Vector x = hn::Set(kTag, a[row * a_stride + k]);
        left[row] = hn::MulAdd(x, b_left, left[row]);
        right[row] = hn::MulAdd(x, b_right, right[row]);
      }
    }
    const bool accumulate = strip.accumulate;
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row, c += c_stride) {
      if (accumulate) {
        left[row] += hn::LoadU(kTag, c);
        right[row] += hn::LoadU(kTag, c + kLanes);
      }
      hn::StoreU(left[row], kTag, c);
      hn::StoreU(right[row], kTag, c + kLanes);
    }
  }

  template <int kRows, bool kFetches>
  static void Panels(const Strip& strip) {
    for (int64_t column = 0; column < strip.columns; column += kWidth) {
      const T* b = static_cast<const T*>(strip.b) + column * strip.depth;
      T* c = static_cast<T*>(strip.c) + column;
      PrefetchNextRow(strip, column / kWidth);
      // A last panel that sticks out of the result is computed beside it.
      const int64_t used = strip.columns - column;
      const bool whole = used >= kWidth;
      std::array<T, kRows * kWidth> edge;
      if (!whole && strip.accumulate) {
        edge.fill(0);
        CopyRows(edge.data(), kWidth, c, strip.c_stride, kRows, used);
      }
      Panel<kRows, kFetches>(strip, b, whole ? c : edge.data(),
                             whole ? strip.c_stride : kWidth);
      if (!whole) CopyRows(c, strip.c_stride, edge.data(), kWidth, kRows, used);
    }
  }

  // Each of a strip's first panels fetches one row of the next strip.
  HWY_INLINE static void PrefetchNextRow(const Strip& strip, int64_t row) {
    if (row >= strip.next_rows) return;
    const T* a =
        static_cast<const T*>(strip.a) + (strip.rows + row) * strip.a_stride;
    for (int64_t k = 0; k < strip.depth; k += 64 / sizeof(T))
      hwy::Prefetch(a + k);
  }

  // Fewer than kWidth columns, in pieces whose sizes the compiler knows.
  HWY_NOINLINE static void CopyRows(T* out, int64_t out_stride, const T* in,
                                    int64_t in_stride, int64_t rows,
                                    int64_t columns) {
#pragma GCC unroll 8
    for (int64_t piece = kLanes; piece > 0; piece /= 2) {
      if ((columns & piece) == 0) continue;
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(out + row * out_stride, in + row * in_stride,
                    piece * sizeof(T));
      }
      in += piece;
      out += piece;
    }
  }

  template <bool kFetches>
  static constexpr std::array<ProductLoops::Loop, kStripRows> kByRows = {
      Panels<1, kFetches>, Panels<2, kFetches>, Panels<3, kFetches>,
      Panels<4, kFetches>, Panels<5, kFetches>, Panels<6, kFetches>};

  static void Packed(const Strip& strip) {
    const auto& loops = strip.ahead != nullptr ? kByRows<true> : kByRows<false>;
    loops[strip.rows - 1](strip);
  }

  static void Pack(void* out, const void* b, int64_t b_stride, int64_t depth,
                   int64_t columns) {
    // A few rows at a time, so that both sides move in runs.
    constexpr int64_t kRows = 8;
    const int64_t whole = columns / kWidth * kWidth;
    for (int64_t first = 0; first < depth; first += kRows) {
      const int64_t end = std::min(first + kRows, depth);
      for (int64_t column = 0; column < whole; column += kWidth) {
        for (int64_t k = first; k < end; ++k) {
          const T* from = static_cast<const T*>(b) + k * b_stride + column;
          T* to = static_cast<T*>(out) + column * depth + k * kWidth;
          hn::StoreU(hn::LoadU(kTag, from), kTag, to);
          hn::StoreU(hn::LoadU(kTag, from + kLanes), kTag, to + kLanes);
        }
      }
    }
    if (whole == columns) return;
    T* edge = static_cast<T*>(out) + whole * depth;
    std::fill_n(edge, depth * kWidth, T{0});
    CopyRows(edge, kWidth, static_cast<const T*>(b) + whole, b_stride, depth,
             columns - whole);
  }

  // Takes the columns in vectors of kCount, then of half as many, and so on.
  // Where rows run out, the last one is computed again.
  template <int64_t kCount = kLanes>
  static void Unpacked(const Strip& strip) {
    constexpr hn::CappedTag<T, kCount> kPart;
    constexpr int kRows = 4;
    const T* a = static_cast<const T*>(strip.a);
    const T* b = static_cast<const T*>(strip.b);
    T* c = static_cast<T*>(strip.c);
    int64_t column = kCount < kLanes ? strip.columns & -(2 * kCount) : 0;
    for (; column + kCount <= strip.columns; column += kCount) {
      for (int64_t first = 0; first < strip.rows; first += kRows) {
        const auto row = [&](int i) {
          return std::min(first + i, strip.rows - 1);
        };
        std::array<hn::Vec<decltype(kPart)>, kRows> sums;
        sums.fill(hn::Zero(kPart));
        for (int64_t k = 0; k < strip.depth; ++k) {
          const auto y = hn::LoadU(kPart, b + k * strip.b_stride + column);
#pragma GCC unroll 4
          for (int i = 0; i < kRows; ++i) {
            const auto x = hn::Set(kPart, a[row(i) * strip.a_stride + k]);
            sums[i] = hn::MulAdd(x, y, sums[i]);
          }
        }
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) {
          hn::StoreU(sums[i], kPart, c + row(i) * strip.c_stride + column);
        }
      }
    }
    if constexpr (kCount > 1) {
      if (column < strip.columns) Unpacked<kCount / 2>(strip);
    }
  }

  // c += a b, for kRows elements of `a`.
  template <int kRows>
  HWY_INLINE static void AddRows(const T* a, const T* b, int64_t b_stride, T* c,
                                 int64_t columns) {
    std::array<T, kRows> x;
    std::copy_n(a, kRows, x.begin());
#pragma omp simd
    for (int64_t j = 0; j < columns; ++j) {
      T sum = x[0] * b[j];
#pragma GCC unroll 8
      for (int k = 1; k < kRows; ++k) sum += x[k] * b[k * b_stride + j];
      c[j] += sum;
    }
  }

  static void ByRows(const Strip& strip) {
    constexpr int kRows = 8;
    const T* a = static_cast<const T*>(strip.a);
    const T* b = static_cast<const T*>(strip.b);
    T* c = static_cast<T*>(strip.c);
    const int64_t stride = strip.b_stride;
    std::fill_n(c, strip.columns, T{0});
    int64_t k = 0;
    for (; k + kRows <= strip.depth; k += kRows) {
      AddRows<kRows>(a + k, b + k * stride, stride, c, strip.columns);
    }
    for (; k < strip.depth; ++k) {
      AddRows<1>(a + k, b + k * stride, stride, c, strip.columns);
    }
  }

  // The dot products of `a` with kColumns columns, pairwise if they are long.
  template <int kColumns>
  static std::array<T, kColumns> Dots(const T* a, const T* b, int64_t b_stride,
                                      int64_t depth) {
    if (depth > 512 * kWidth) {
      const int64_t half = depth / 2 / kWidth * kWidth;
      auto dots = Dots<kColumns>(a, b, b_stride, half);
      const auto rest =
          Dots<kColumns>(a + half, b + half, b_stride, depth - half);
      for (int j = 0; j < kColumns; ++j) dots[j] += rest[j];
      return dots;
    }
    std::array<Vector, kColumns> even;
    std::array<Vector, kColumns> odd;
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) even[j] = odd[j] = hn::Zero(kTag);
    int64_t k = 0;
    for (; k + kWidth <= depth; k += kWidth) {
      const Vector x = hn::LoadU(kTag, a + k);
      const Vector y = hn::LoadU(kTag, a + k + kLanes);
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) {
        const T* column = b + j * b_stride + k;
        even[j] = hn::MulAdd(x, hn::LoadU(kTag, column), even[j]);
        odd[j] = hn::MulAdd(y, hn::LoadU(kTag, column + kLanes), odd[j]);
      }
    }
    std::array<T, kColumns> dots;
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      dots[j] = hn::GetLane(hn::SumOfLanes(kTag, even[j] + odd[j]));
    }
    for (; k < depth; ++k) {
      for (int j = 0; j < kColumns; ++j) dots[j] += a[k] * b[j * b_stride + k];
    }
    return dots;
  }

  static void ByColumns(const Strip& strip) {
    const T* a = static_cast<const T*>(strip.a);
    const T* b = static_cast<const T*>(strip.b);
    T* c = static_cast<T*>(strip.c);
    const int64_t stride = strip.b_stride;
    int64_t j = 0;
    for (; j + 4 <= strip.columns; j += 4) {
      const auto dots = Dots<4>(a, b + j * stride, stride, strip.depth);
      std::memcpy(c + j, dots.data(), sizeof dots);
    }
    for (; j < strip.columns; ++j) {
      c[j] = Dots<1>(a, b + j * stride, stride, strip.depth)[0];
    }
  }
};

// Transposes blocks of four columns and one row for each lane. The shuffles
// work within 128 bits, so a wider vector takes its upper half from four rows
// further down. Memory is accessed as bytes, which may have any alignment.
inline void Transpose32(std::byte* out, int64_t out_stride, const std::byte* in,
                        int64_t in_stride, int64_t rows, int64_t columns) {
  constexpr hn::CappedTag<uint8_t, 32> kBytes;
  constexpr hn::Repartition<uint32_t, decltype(kBytes)> kWords;
  constexpr hn::Repartition<uint64_t, decltype(kBytes)> kPairs;
  constexpr int64_t kLanes = hn::MaxLanes(kWords);
  const auto from = [=](int64_t i, int64_t j) {
    return reinterpret_cast<const uint8_t*>(in + i * in_stride + j * 4);
  };
  const auto to = [=](int64_t i, int64_t j) {
    return reinterpret_cast<uint8_t*>(out + j * out_stride + i * 4);
  };
  const auto load = [&](int64_t i, int64_t j) HWY_ATTR {
    constexpr hn::Full128<uint8_t> kHalf;
    const auto lower = hn::LoadU(kHalf, from(i, j));
#if HWY_MAX_BYTES > 16
    const auto upper = hn::LoadU(kHalf, from(i + 4, j));
    return hn::BitCast(kWords, hn::Combine(kBytes, upper, lower));
#else
    return hn::BitCast(kWords, lower);
#endif
  };
  const auto store = [&](int64_t i, int64_t j, auto top, auto bottom) HWY_ATTR {
    const auto a = hn::BitCast(kPairs, top);
    const auto b = hn::BitCast(kPairs, bottom);
    hn::StoreU(hn::BitCast(kBytes, hn::InterleaveLower(kPairs, a, b)), kBytes,
               to(i, j));
    hn::StoreU(hn::BitCast(kBytes, hn::InterleaveUpper(kPairs, a, b)), kBytes,
               to(i, j + 1));
  };
  const int64_t whole_rows = rows / kLanes * kLanes;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t j = 0; j < whole_columns; j += 4) {
    for (int64_t i = 0; i < whole_rows; i += kLanes) {
      const auto a = load(i, j);
      const auto b = load(i + 1, j);
      const auto c = load(i + 2, j);
      const auto d = load(i + 3, j);
      store(i, j, hn::InterleaveLower(kWords, a, b),
            hn::InterleaveLower(kWords, c, d));
      store(i, j + 2, hn::InterleaveUpper(kWords, a, b),
            hn::InterleaveUpper(kWords, c, d));
    }
  }
  for (int64_t i = whole_columns < columns ? 0 : whole_rows; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      std::memcpy(to(i, j), from(i, j), 4);
    }
  }
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
