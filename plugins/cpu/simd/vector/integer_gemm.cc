// The vector loops of products of small integers. Highway compiles this file
// once for each instruction set, by including it again.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/unpacking_loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/integer_gemm.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

extern const GemmLoops kPairLoops;  // In gemm.cc.

namespace {

// Shuffles work within 128 bits, and two such blocks are cheap to put in order.
constexpr hn::CappedTag<int32_t, 8> kRowTag;
constexpr int64_t kRowLanes = hn::MaxLanes(kRowTag);
using Pairs = hn::Vec<hn::CappedTag<int32_t, 8>>;

// Twice as many integers as the tag has lanes, widened to int16.
template <typename Tag, typename T>
HWY_INLINE auto LoadWide(Tag, const T* from) {
  constexpr hn::Repartition<int16_t, Tag> kWide;
  const auto x = hn::LoadU(hn::Rebind<T, decltype(kWide)>(), from);
  if constexpr (std::is_same_v<T, int16_t>) {
    return x;
  } else {
    return hn::PromoteTo(kWide, x);
  }
}

// A pair or a sum for each of 2 * kRowLanes columns, in the order in which the
// shuffles leave them.
struct Shuffled {
  // The pairs that two rows make.
  template <typename T>
  HWY_INLINE static Shuffled Of(const T* upper, const T* lower) {
    const auto x = LoadWide(kRowTag, upper);
    const auto y = LoadWide(kRowTag, lower);
    constexpr hn::Repartition<int16_t, decltype(kRowTag)> kWide;
    return {hn::BitCast(kRowTag, hn::InterleaveLower(kWide, x, y)),
            hn::BitCast(kRowTag, hn::InterleaveUpper(kWide, x, y))};
  }

  // The first and the second half of the columns, in order.
  HWY_INLINE Pairs Left() const {
    return kRowLanes == 4 ? low : hn::ConcatLowerLower(kRowTag, high, low);
  }
  HWY_INLINE Pairs Right() const {
    return kRowLanes == 4 ? high : hn::ConcatUpperUpper(kRowTag, high, low);
  }

  Pairs low;
  Pairs high;
};

template <typename T>
void Widen(int16_t* out, const std::byte* in, int64_t count) {
  const auto* from = reinterpret_cast<const T*>(in);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = +from[i];
}

// Here and in Sweep, the last row of `b` stands in for any row past it. That
// adds nothing, since the rows of `a` are padded with zeros.
template <typename T>
void Pack(int16_t* out, const std::byte* b, int64_t b_stride, int64_t depth,
          int64_t panels) {
  constexpr int64_t kWidth = 2 * hn::MaxLanes(hn::ScalableTag<int32_t>());
  // A few rows at a time, so that both sides move in runs.
  constexpr int64_t kPairs = 4;
  const int64_t pairs = (depth + 1) / 2;
  for (int64_t first = 0; first < pairs; first += kPairs) {
    const int64_t end = std::min(first + kPairs, pairs);
    for (int64_t j = 0; j < panels * kWidth; j += 2 * kRowLanes) {
      const T* from = reinterpret_cast<const T*>(b) + j;
      int32_t* to = reinterpret_cast<int32_t*>(out) +
                    j / kWidth * kWidth * pairs + j % kWidth;
      for (int64_t i = first; i < end; ++i) {
        const auto x =
            Shuffled::Of(from + 2 * i * b_stride,
                         from + std::min(2 * i + 1, depth - 1) * b_stride);
        hn::StoreU(x.Left(), kRowTag, to + i * kWidth);
        hn::StoreU(x.Right(), kRowTag, to + i * kWidth + kRowLanes);
      }
    }
  }
}

// Reads `b` once, in the order of memory, and adds a few of its rows at a time
// to every row of `c`.
template <typename T>
void Sweep(const Tiles& given) {
  constexpr int64_t kPairs = IntegerLoops::kPaddedPairs;
  const Tiles tiles = given;  // A store to `c` might alias the original.
  auto* c = reinterpret_cast<int32_t*>(tiles.c);
  for (int64_t row = 0; row < tiles.rows; ++row) {
    std::fill_n(c + row * tiles.c_stride, tiles.columns, 0);
  }
  for (int64_t k = 0; k < tiles.depth; k += 2 * kPairs) {
    const int32_t* a = reinterpret_cast<const int32_t*>(tiles.a) + k / 2;
    std::array<const T*, 2 * kPairs> b;
    for (int64_t i = 0; i < 2 * kPairs; ++i) {
      b[i] = reinterpret_cast<const T*>(tiles.b) +
             std::min(k + i, tiles.depth - 1) * tiles.b_row_stride;
    }
    // The last columns overlap the others, and add zeros to those.
    const auto add = [&](int64_t j, int64_t skipped) HWY_ATTR {
      std::array<Shuffled, kPairs> y;
#pragma GCC unroll 4
      for (int64_t i = 0; i < kPairs; ++i) {
        y[i] = Shuffled::Of(b[2 * i] + j, b[2 * i + 1] + j);
      }
      for (int64_t row = 0; row < tiles.rows; ++row) {
        Shuffled sums = {hn::Zero(kRowTag), hn::Zero(kRowTag)};
#pragma GCC unroll 4
        for (int64_t i = 0; i < kPairs; ++i) {
          const Pairs x = hn::Set(kRowTag, a[row * tiles.a_row_stride + i]);
          sums = {AddProducts(x, y[i].low, sums.low),
                  AddProducts(x, y[i].high, sums.high)};
        }
        int32_t* to = c + row * tiles.c_stride + j;
        const auto add_half = [&](Pairs sum, int64_t at) HWY_ATTR {
          if (skipped > at) {
            sum = hn::IfThenZeroElse(hn::FirstN(kRowTag, skipped - at), sum);
          }
          hn::StoreU(sum + hn::LoadU(kRowTag, to + at), kRowTag, to + at);
        };
        add_half(sums.Left(), 0);
        add_half(sums.Right(), kRowLanes);
      }
    };
    const int64_t last = tiles.columns - 2 * kRowLanes;
    int64_t j = 0;
    for (; j <= last; j += 2 * kRowLanes) add(j, 0);
    if (j < tiles.columns) add(last, j - last);
  }
}

// kRows rows by the kDotColumns columns from `column` on. Where the columns run
// out, the last is computed again.
template <typename T, int kRows>
HWY_INLINE void DotTile(const Tiles& tiles, int64_t first, int64_t column) {
  constexpr hn::ScalableTag<int32_t> kTag;
  constexpr hn::ScalableTag<int16_t> kWide;
  constexpr int64_t kStep = hn::MaxLanes(kWide);
  const int16_t* a = reinterpret_cast<const int16_t*>(tiles.a) +
                     2 * first * tiles.a_row_stride;
  std::array<const T*, kDotColumns> b;
  hn::Vec<decltype(kTag)> sums[kRows][kDotColumns];
#pragma GCC unroll 4
  for (int j = 0; j < kDotColumns; ++j) {
    b[j] = reinterpret_cast<const T*>(tiles.b) +
           std::min(column + j, tiles.columns - 1) * tiles.b_column_stride;
    for (int row = 0; row < kRows; ++row) sums[row][j] = hn::Zero(kTag);
  }
  const auto add = [&](int64_t k, int64_t skipped) HWY_ATTR {
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) {
      auto y = LoadWide(kTag, b[j] + k);
      if (skipped > 0) y = hn::IfThenZeroElse(hn::FirstN(kWide, skipped), y);
#pragma GCC unroll 3
      for (int row = 0; row < kRows; ++row) {
        const auto x = hn::LoadU(kWide, a + 2 * row * tiles.a_row_stride + k);
        sums[row][j] = AddProducts(hn::BitCast(kTag, x), hn::BitCast(kTag, y),
                                   sums[row][j]);
      }
    }
  };
  // The next tile's columns, if they lie side by side.
  const T* soon = b[0] + kDotColumns * tiles.b_column_stride;
  const int64_t last = tiles.depth - kStep;
  int64_t k = 0;
  for (; k <= last; k += kStep) {
    __builtin_prefetch(soon + kDotColumns * k);
    add(k, 0);
  }
  if (k < tiles.depth) add(last, k - last);
#pragma GCC unroll 3
  for (int row = 0; row < kRows; ++row) {
    const auto dots =
        SumEach(sums[row][0], sums[row][1], sums[row][2], sums[row][3]);
    StoreFirst(dots, tiles.columns - column,
               reinterpret_cast<int32_t*>(tiles.c) +
                   (first + row) * tiles.c_stride + column);
  }
}

template <typename T>
void Dots(const Tiles& given) {
  const Tiles tiles = given;
  for (int64_t column = 0; column < tiles.columns; column += kDotColumns) {
    int64_t row = 0;
    for (; row + 2 <= tiles.rows; row += 2) DotTile<T, 2>(tiles, row, column);
    if (row < tiles.rows) DotTile<T, 1>(tiles, row, column);
  }
}

template <typename T>
void SetIntegerLoops(Loops& loops) {
  static constexpr IntegerLoops kLoops = {&kPairLoops, Widen<T>, Pack<T>,
                                          Dots<T>, Sweep<T>};
  loops.integers.Set("matmul", kDtypeOf<T>, &kLoops);
}

}  // namespace

void InstallIntegerGemm(Loops& loops) {
  SetIntegerLoops<int8_t>(loops);
  SetIntegerLoops<uint8_t>(loops);
  SetIntegerLoops<int16_t>(loops);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
