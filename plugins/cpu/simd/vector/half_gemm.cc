// The vector loops of products whose right operand is float16 or bfloat16.
// Highway compiles this file once for each instruction set, by including it
// again.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/prefetch.h"
#include "plugins/cpu/simd/unpacking_loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/half_gemm.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> kTag;
constexpr int64_t kLanes = hn::MaxLanes(kTag);
static_assert(kLanes <= HalfLoops::kMinLength);
using Vector = hn::Vec<hn::ScalableTag<float>>;

// The rows whose sums fit in the registers: 32 with AVX-512, and else 16.
constexpr int kMostRows = kLanes == 16 ? 6 : 3;
constexpr int64_t kHalvesInLine = 32;
// How far ahead dot products prefetch.
constexpr int64_t kDotLead = 1024;

template <typename Half>
HWY_INLINE Vector LoadWide(const Half* from) {
  const Vector x =
      hn::PromoteTo(kTag, hn::LoadU(hn::Rebind<Half, decltype(kTag)>(), from));
  if constexpr (HWY_TARGET == HWY_SSE4 &&
                std::is_same_v<Half, hwy::float16_t>) {
    // Highway's emulation takes the exponent of infinity and NaN for 16.
    constexpr hn::ScalableTag<uint32_t> kBits;
    const Vector exponent = hn::BitCast(kTag, hn::Set(kBits, 0x7F800000));
    return hn::Or(
        x, hn::IfThenElseZero(hn::Abs(x) >= hn::Set(kTag, 0x1p16F), exponent));
  }
  return x;
}

// kRows rows from `first` on, by the kDotColumns columns that start at `column`
// and are `gap` apart. Where the columns run out, the last is computed again.
template <typename Half, int kRows>
void DotTile(const Tiles& tiles, int64_t first, int64_t column, int64_t gap) {
  const int64_t a_stride = tiles.a_row_stride;
  const float* a = reinterpret_cast<const float*>(tiles.a) + first * a_stride;
  std::array<const Half*, kDotColumns> b;
  std::array<int64_t, kDotColumns> columns;
  Vector sums[kRows][kDotColumns];
#pragma GCC unroll 4
  for (int j = 0; j < kDotColumns; ++j) {
    columns[j] = std::min(column + j * gap, tiles.columns - 1);
    b[j] = reinterpret_cast<const Half*>(tiles.b) +
           columns[j] * tiles.b_column_stride;
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) sums[row][j] = hn::Zero(kTag);
  }
  // The last vector overlaps the one before, and has zeros there.
  const auto add = [&](int64_t k, int64_t skipped) HWY_ATTR {
    const auto rest = [&](Vector x) HWY_ATTR {
      return skipped > 0 ? hn::IfThenZeroElse(hn::FirstN(kTag, skipped), x) : x;
    };
    Vector y[kDotColumns];
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) y[j] = rest(LoadWide(b[j] + k));
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Vector x = rest(hn::LoadU(kTag, a + row * a_stride + k));
#pragma GCC unroll 4
      for (int j = 0; j < kDotColumns; ++j) {
        sums[row][j] = hn::MulAdd(x, y[j], sums[row][j]);
      }
    }
  };
  const int64_t depth = tiles.depth;
  int64_t k = 0;
  for (; k + kHalvesInLine <= depth; k += kHalvesInLine) {
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j)
      __builtin_prefetch(b[j] + k + kDotLead);
#pragma GCC unroll 2
    for (int64_t i = 0; i < kHalvesInLine; i += kLanes) add(k + i, 0);
  }
  for (; k + kLanes <= depth; k += kLanes) add(k, 0);
  if (k < depth) add(depth - kLanes, k + kLanes - depth);
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    const auto dots =
        SumEach(sums[row][0], sums[row][1], sums[row][2], sums[row][3]);
    float* c =
        reinterpret_cast<float*>(tiles.c) + (first + row) * tiles.c_stride;
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) {
      c[columns[j] * tiles.c_column_stride] = dots[j];
    }
  }
}

template <typename Half, int... kIndex>
constexpr auto DotTiles(std::integer_sequence<int, kIndex...>) {
  return std::array{DotTile<Half, kIndex + 1>...};
}

// A tile takes a column from each quarter of `b`, since memory is fastest in a
// few long streams.
template <typename Half>
void Dots(const Tiles& tiles) {
  static constexpr auto kTiles =
      DotTiles<Half>(std::make_integer_sequence<int, kMostRows>());
  const int64_t strips = (tiles.rows + kMostRows - 1) / kMostRows;
  const int64_t height = (tiles.rows + strips - 1) / strips;
  const int64_t quarter = (tiles.columns + kDotColumns - 1) / kDotColumns;
  PrefetchStarts(tiles.b, kDotColumns,
                 quarter * tiles.b_column_stride * sizeof(Half),
                 kDotLead * sizeof(Half));
  for (int64_t column = 0; column < quarter; ++column) {
    for (int64_t row = 0; row < tiles.rows; row += height) {
      kTiles[std::min(height, tiles.rows - row) - 1](tiles, row, column,
                                                     quarter);
    }
  }
}

// Adds kDepth rows of `b`, from row `k` on, to every row of `c`. If kRows is 0,
// their number is not known in advance.
template <typename Half, int kDepth, int kRows>
void SweepStep(const Tiles& given, int64_t k) {
  const Tiles tiles = given;  // A store to `c` might alias the original.
  const int64_t stride = tiles.b_row_stride;
  const int64_t rows = kRows > 0 ? kRows : tiles.rows;
  const float* a = reinterpret_cast<const float*>(tiles.a) + k;
  const Half* b = reinterpret_cast<const Half*>(tiles.b) + k * stride;
  auto* c = reinterpret_cast<float*>(tiles.c);
  Vector first_row[kDepth];
#pragma GCC unroll 8
  for (int i = 0; i < kDepth; ++i) first_row[i] = hn::Set(kTag, a[i]);
  // The last columns overlap the others, and add zeros to those.
  const auto add = [&](int64_t j, int64_t skipped) HWY_ATTR {
    Vector y[kDepth];
#pragma GCC unroll 8
    for (int i = 0; i < kDepth; ++i) y[i] = LoadWide(b + i * stride + j);
    for (int64_t row = 0; row < rows; ++row) {
      Vector sum = hn::Zero(kTag);
#pragma GCC unroll 8
      for (int i = 0; i < kDepth; ++i) {
        const Vector x = kRows == 1
                             ? first_row[i]
                             : hn::Set(kTag, a[row * tiles.a_row_stride + i]);
        sum = hn::MulAdd(x, y[i], sum);
      }
      if (skipped > 0) sum = hn::IfThenZeroElse(hn::FirstN(kTag, skipped), sum);
      float* to = c + row * tiles.c_stride + j;
      hn::StoreU(sum + hn::LoadU(kTag, to), kTag, to);
    }
  };
  // Near the end of the rows, it prefetches the start of the next step's, or if
  // they are short of a later step's.
  constexpr int64_t kLead = 8 * kHalvesInLine;
  const int64_t lead = std::min(kLead, tiles.columns);
  const int64_t ahead = (lead < kLead ? 2 * kLead / lead : 1) * kDepth * stride;
  int64_t j = 0;
  for (; j + kHalvesInLine <= tiles.columns; j += kHalvesInLine) {
    const Half* soon = b + j + lead;
    if (j + lead >= tiles.columns) soon += ahead - tiles.columns;
#pragma GCC unroll 8
    for (int i = 0; i < kDepth; ++i) __builtin_prefetch(soon + i * stride);
#pragma GCC unroll 2
    for (int64_t i = 0; i < kHalvesInLine; i += kLanes) add(j + i, 0);
  }
  for (; j + kLanes <= tiles.columns; j += kLanes) add(j, 0);
  if (j < tiles.columns) {
    add(tiles.columns - kLanes, j + kLanes - tiles.columns);
  }
}

template <typename Half>
void Sweep(const Tiles& tiles) {
  constexpr int kDepth = 8;
  for (int64_t row = 0; row < tiles.rows; ++row) {
    std::fill_n(reinterpret_cast<float*>(tiles.c) + row * tiles.c_stride,
                tiles.columns, 0.0F);
  }
  const auto step =
      tiles.rows == 1 ? SweepStep<Half, kDepth, 1> : SweepStep<Half, kDepth, 0>;
  int64_t k = 0;
  for (; k + kDepth <= tiles.depth; k += kDepth) step(tiles, k);
  for (; k < tiles.depth; ++k) SweepStep<Half, 1, 0>(tiles, k);
}

template <typename Half>
void Pack(std::byte* out, const std::byte* b, int64_t b_stride, int64_t depth,
          int64_t panels) {
  constexpr int64_t kWidth = 2 * kLanes;
  // A few rows at a time, so that both sides move in runs.
  constexpr int64_t kRows = 8;
  for (int64_t first = 0; first < depth; first += kRows) {
    const int64_t end = std::min(first + kRows, depth);
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t k = first; k < end; ++k) {
        const Half* from =
            reinterpret_cast<const Half*>(b) + k * b_stride + panel * kWidth;
        float* to =
            reinterpret_cast<float*>(out) + (panel * depth + k) * kWidth;
        __builtin_prefetch(from + 2 * kRows * b_stride, 0, 2);
        hn::StoreU(LoadWide(from), kTag, to);
        hn::StoreU(LoadWide(from + kLanes), kTag, to + kLanes);
      }
    }
  }
}

template <typename Half>
constexpr HalfLoops kLoops = {Dots<Half>, Sweep<Half>, Pack<Half>};

}  // namespace

void InstallHalfGemm(Loops& loops) {
  loops.halves.Set("matmul", kFloat16, &kLoops<hwy::float16_t>);
  loops.halves.Set("matmul", kBfloat16, &kLoops<hwy::bfloat16_t>);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
