// The vector loops of matmul. Highway compiles this file once for each
// instruction set, by including it again.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/prefetch.h"
#include "plugins/cpu/simd/vector/targets.h"
#include "plugins/cpu/simd/word_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/gemm.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
template <typename T>
constexpr int64_t kWidth = 2 * kLanes<T>;
// The rows of `b` that a sweep takes at once, if they are far apart.
constexpr int kSweepDepth = 8;
// How far ahead dot products prefetch.
constexpr int64_t kDotLeadBytes = 2048;

// The first elements of tile `i` of a series.
template <typename T>
struct Corner {
  HWY_INLINE Corner(const Tiles& tiles, int64_t i)
      : a(reinterpret_cast<const T*>(tiles.a + i * tiles.series.a_step)),
        b(reinterpret_cast<const T*>(tiles.b + i * tiles.series.b_step)),
        c(reinterpret_cast<T*>(tiles.c + i * tiles.series.c_step)) {}

  const T* a;
  const T* b;
  T* c;
};

// A tile as a sum of outer products, in one or two vectors of kCount lanes to
// a row. The second ends where the row does and may overlap the first, so no
// width needs a mask. Six rows of two take twelve of the sixteen registers that
// AVX2 has, and keep two multipliers busy.
template <typename T, int kRows, int64_t kCount, int kVectors>
class OuterSums {
 public:
  HWY_INLINE OuterSums(const T* a, int64_t a_stride, int64_t columns)
      : last_(columns - kCount) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      a_[row] = a + row * a_stride;
      left_[row] = right_[row] = hn::Zero(kTag);
    }
  }

  // Takes the element at `offset` in each row of `a`, and a row of `b`.
  HWY_INLINE void Add(int64_t offset, const T* b) {
    const Vector left = hn::LoadU(kTag, b);
    const Vector right = kVectors > 1 ? hn::LoadU(kTag, b + last_) : left;
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Vector x = hn::Set(kTag, a_[row][offset]);
      left_[row] = AddProducts(x, left, left_[row]);
      if (kVectors > 1) right_[row] = AddProducts(x, right, right_[row]);
    }
  }

  HWY_INLINE void AddRows(const T* rows, int64_t stride) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row, rows += stride) {
      left_[row] += hn::LoadU(kTag, rows);
      if (kVectors > 1) right_[row] += hn::LoadU(kTag, rows + last_);
    }
  }

  HWY_INLINE void Store(T* c, int64_t c_stride) const {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      T* sums = c + row * c_stride;
      hn::StoreU(left_[row], kTag, sums);
      if (kVectors > 1) hn::StoreU(right_[row], kTag, sums + last_);
    }
  }

 private:
  static constexpr hn::CappedTag<T, kCount> kTag{};
  using Vector = hn::Vec<hn::CappedTag<T, kCount>>;

  Vector left_[kRows];
  Vector right_[kRows];
  const T* a_[kRows];
  int64_t last_;
};

// A step of a sweep with one row of `a`, which stays in registers. With fewer
// instructions to a line, more of `b` is on its way from memory at once.
template <typename T>
void SweepRow(const Tiles& given) {
  const Tiles tiles = given;
  const hn::ScalableTag<T> tag;
  const Corner<T> at(tiles, 0);
  hn::Vec<decltype(tag)> x[kSweepDepth];
#pragma GCC unroll 8
  for (int k = 0; k < kSweepDepth; ++k) {
    x[k] = hn::Set(tag, at.a[k * tiles.a_column_stride]);
  }
  for (int64_t j = 0; j < tiles.series.count * kWidth<T>; j += kLanes<T>) {
    auto sum = hn::Zero(tag);
#pragma GCC unroll 8
    for (int k = 0; k < kSweepDepth; ++k) {
      const auto y = hn::LoadU(tag, at.b + k * tiles.b_row_stride + j);
      sum = AddProducts(x[k], y, sum);
    }
    hn::StoreU(sum + hn::LoadU(tag, at.c + j), tag, at.c + j);
  }
}

// Whether the tiles suit the step above: whole, and side by side.
template <typename T>
bool SuitsSweepRow(const Tiles& tiles) {
  constexpr int64_t kStep = kWidth<T> * sizeof(T);
  const Series& series = tiles.series;
  return tiles.rows == 1 && tiles.depth == kSweepDepth && tiles.accumulate &&
         tiles.columns == kWidth<T> && series.a_step == 0 &&
         series.b_step == kStep && series.c_step == kStep;
}

template <typename T, int kRows, int64_t kCount, int kVectors>
void OuterTiles(const Tiles& given) {
  const Tiles tiles = given;  // A store to `c` might alias the original.
  // Short tiles that follow one another down `b` would wait for memory: they
  // read only a part of each row, which the processor does not foresee.
  constexpr bool kStreams = kRows <= kDotRows && kCount == kLanes<T>;
  constexpr int64_t kLeadRows = 32;
  const bool goes_down = tiles.series.c_step == 0 && tiles.series.count > 1;
  for (int64_t i = 0; i < tiles.series.count; ++i) {
    const Corner<T> at(tiles, i);
    OuterSums<T, kRows, kCount, kVectors> sums(at.a, tiles.a_row_stride,
                                               tiles.columns);
    int64_t k = 0;
    do {
      if (kStreams && goes_down) {
        const T* soon = at.b + (k + kLeadRows) * tiles.b_row_stride;
        __builtin_prefetch(soon);
        __builtin_prefetch(soon + kCount);
      }
      sums.Add(k * tiles.a_column_stride, at.b + k * tiles.b_row_stride);
    } while (++k < tiles.depth);
    if (tiles.accumulate) sums.AddRows(at.c, tiles.c_stride);
    sums.Store(at.c, tiles.c_stride);
  }
}

// Fetches the end of each row of a tile. Its start came with the tile before.
template <int kRows, typename T>
HWY_INLINE void PrefetchRows(const T* rows, int64_t stride) {
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    __builtin_prefetch(rows + row * stride + kWidth<T> - 1);
  }
}

// Where nearly all the time of a large product goes.
template <typename T, int kRows>
void PanelTiles(const Tiles& tiles, const Prefetch& prefetch,
                const Addends& addends) {
  constexpr int64_t kLead = 8 * kWidth<T>;
  for (int64_t i = 0; i < tiles.series.count; ++i) {
    const Corner<T> at(tiles, i);
    OuterSums<T, kRows, kLanes<T>, 2> sums(at.a, tiles.a_row_stride, kWidth<T>);
    const auto addend = [&](int j) {
      return reinterpret_cast<const T*>(addends.each[j].data) + i * kWidth<T>;
    };
    PrefetchRows<kRows>(at.c, tiles.c_stride);
    for (int j = 0; j < addends.count; ++j) {
      PrefetchRows<kRows>(addend(j), addends.each[j].stride);
    }
    const std::byte* soon = prefetch.data + i * prefetch.tile_step;
    const int64_t step = prefetch.depth_step;
    const int64_t depth = tiles.depth;
    const T* b = at.b;
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k, b += kWidth<T>, soon += step) {
      __builtin_prefetch(b + kLead);
      __builtin_prefetch(soon, 0, 2);  // Into the second-level cache.
      sums.Add(k, b);
    }
    if (tiles.accumulate) sums.AddRows(at.c, tiles.c_stride);
    for (int j = 0; j < addends.count; ++j) {
      sums.AddRows(addend(j), addends.each[j].stride);
    }
    sums.Store(at.c, tiles.c_stride);
  }
}

template <typename T, int kRows, int64_t kColumns>
constexpr GemmLoops::Loop OuterLoop() {
  constexpr auto kCount =
      std::min<int64_t>(std::bit_floor<uint64_t>(kColumns), kLanes<T>);
  return OuterTiles<T, kRows, kCount, (kColumns > kCount ? 2 : 1)>;
}

// By rows, and then by columns.
template <typename T, size_t... kIndex>
constexpr auto OuterLoops(std::index_sequence<kIndex...>) {
  return std::array{
      OuterLoop<T, kIndex / kWidth<T> + 1, kIndex % kWidth<T> + 1>()...};
}

template <typename T>
void Outer(const Tiles& tiles) {
  static constexpr auto kLoops =
      OuterLoops<T>(std::make_index_sequence<kTileRows * kWidth<T>>());
  if (SuitsSweepRow<T>(tiles)) return SweepRow<T>(tiles);
  kLoops[(tiles.rows - 1) * kWidth<T> + tiles.columns - 1](tiles);
}

template <typename T>
void Packed(const Tiles& tiles, const Prefetch& prefetch,
            const Addends& addends) {
  static constexpr std::array<decltype(GemmLoops::packed), kTileRows> kLoops = {
      PanelTiles<T, 1>, PanelTiles<T, 2>, PanelTiles<T, 3>,
      PanelTiles<T, 4>, PanelTiles<T, 5>, PanelTiles<T, 6>};
  kLoops[tiles.rows - 1](tiles, prefetch, addends);
}

// A vector of elements, with zeros for the first `skipped` if kSkips. So the
// last vector of a run can overlap the one before.
template <typename T, bool kSkips>
HWY_INLINE auto Load(const T* from, int64_t skipped = 0) {
  const hn::ScalableTag<T> tag;
  const auto x = hn::LoadU(tag, from);
  return kSkips ? hn::IfThenZeroElse(hn::FirstN(tag, skipped), x) : x;
}

// A tile as dot products, which are summed in each lane and then across. Where
// the columns run out, the last is computed again.
template <typename T, int kRows>
class DotSums {
 public:
  HWY_INLINE DotSums(const Tiles& tiles, const Corner<T>& at)
      : a_(at.a), a_stride_(tiles.a_row_stride) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kDotColumns; ++j) {
      b_[j] = at.b + std::min(j, tiles.columns - 1) * tiles.b_column_stride;
    }
#pragma GCC unroll 3
    for (int row = 0; row < kRows; ++row) {
      sums_[row][0] = sums_[row][1] = sums_[row][2] = sums_[row][3] =
          hn::Zero(kTag);
    }
  }

  // Takes one vector's worth of depth, but for its first `skipped` lanes.
  template <bool kSkips>
  HWY_INLINE void Add(int64_t k, int64_t skipped = 0) {
    Vector x[kRows];
#pragma GCC unroll 3
    for (int row = 0; row < kRows; ++row) {
      x[row] = Load<T, kSkips>(a_ + row * a_stride_ + k, skipped);
    }
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) {
      const Vector y = Load<T, kSkips>(b_[j] + k, skipped);
#pragma GCC unroll 3
      for (int row = 0; row < kRows; ++row) {
        sums_[row][j] = AddProducts(x[row], y, sums_[row][j]);
      }
    }
  }

  HWY_INLINE void PrefetchFrom(int64_t k) const {
    constexpr int64_t kLead = kDotLeadBytes / sizeof(T);
#pragma GCC unroll 4
    for (const T* column : b_) __builtin_prefetch(column + k + kLead);
  }

  HWY_INLINE void Store(const Tiles& tiles, T* c) const {
#pragma GCC unroll 3
    for (int row = 0; row < kRows; ++row) {
      const std::array<T, kDotColumns> dots =
          SumEach(sums_[row][0], sums_[row][1], sums_[row][2], sums_[row][3]);
      T* out = c + row * tiles.c_stride;
#pragma GCC unroll 4
      for (int j = 0; j < kDotColumns; ++j) {
        if (j == tiles.columns) break;
        T& sum = out[j * tiles.c_column_stride];
        sum = tiles.accumulate ? sum + dots[j] : dots[j];
      }
    }
  }

 private:
  static constexpr hn::ScalableTag<T> kTag{};
  using Vector = hn::Vec<hn::ScalableTag<T>>;

  Vector sums_[kRows][kDotColumns];
  const T* a_;
  int64_t a_stride_;
  const T* b_[kDotColumns];
};

template <typename T, int kRows>
void DotTiles(const Tiles& given) {
  const Tiles tiles = given;
  const int64_t last = tiles.depth - kLanes<T>;
  // Whether each column of the tiles is a long stream through memory.
  const bool streams = tiles.c_column_stride * tiles.depth >= 4096;
  if (streams) {
    PrefetchStarts(tiles.b, kDotColumns, tiles.b_column_stride * sizeof(T),
                   kDotLeadBytes);
  }
  for (int64_t i = 0; i < tiles.series.count; ++i) {
    const Corner<T> at(tiles, i);
    DotSums<T, kRows> sums(tiles, at);
    int64_t k = 0;
    for (; streams && k <= last; k += kLanes<T>) {
      sums.PrefetchFrom(k);
      sums.template Add<false>(k);
    }
    for (; k <= last; k += kLanes<T>) sums.template Add<false>(k);
    if (k < tiles.depth) sums.template Add<true>(last, k - last);
    sums.Store(tiles, at.c);
  }
}

template <typename T>
void Dots(const Tiles& tiles) {
  static constexpr std::array<GemmLoops::Loop, kDotRows> kLoops = {
      DotTiles<T, 1>, DotTiles<T, 2>, DotTiles<T, 3>};
  kLoops[tiles.rows - 1](tiles);
}

// With one product to a tile, two sums of it hide some of the latency.
template <typename T>
void Dot(const Tiles& given) {
  const Tiles tiles = given;
  const hn::ScalableTag<T> tag;
  const int64_t last = tiles.depth - kLanes<T>;
  for (int64_t i = 0; i < tiles.series.count; ++i) {
    const Corner<T> at(tiles, i);
    auto even = hn::Zero(tag);
    auto odd = even;
    const auto add = [&](auto sum, int64_t k) HWY_ATTR {
      return AddProducts(hn::LoadU(tag, at.a + k), hn::LoadU(tag, at.b + k),
                         sum);
    };
    int64_t k = 0;
    for (; k + kLanes<T> <= last; k += kWidth<T>) {
      even = add(even, k);
      odd = add(odd, k + kLanes<T>);
    }
    for (; k <= last; k += kLanes<T>) even = add(even, k);
    if (k < tiles.depth) {
      odd = AddProducts(Load<T, true>(at.a + last, k - last),
                        Load<T, true>(at.b + last, k - last), odd);
    }
    const T dot = hn::GetLane(hn::SumOfLanes(tag, even + odd));
    *at.c = tiles.accumulate ? *at.c + dot : dot;
  }
}

template <typename T>
void Pack(std::byte* out, const std::byte* b, int64_t b_stride, int64_t depth,
          int64_t panels) {
  // A few rows at a time, so that both sides move in runs.
  constexpr int64_t kRows = 8;
  const hn::ScalableTag<T> tag;
  for (int64_t first = 0; first < depth; first += kRows) {
    const int64_t end = std::min(first + kRows, depth);
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t k = first; k < end; ++k) {
        const T* from =
            reinterpret_cast<const T*>(b) + k * b_stride + panel * kWidth<T>;
        T* to = reinterpret_cast<T*>(out) + (panel * depth + k) * kWidth<T>;
        hn::StoreU(hn::LoadU(tag, from), tag, to);
        hn::StoreU(hn::LoadU(tag, from + kLanes<T>), tag, to + kLanes<T>);
      }
    }
  }
}

template <typename T>
void Add(std::byte* c, int64_t c_stride, Addend other, int64_t rows,
         int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    T* sums = reinterpret_cast<T*>(c) + row * c_stride;
    const T* x = reinterpret_cast<const T*>(other.data) + row * other.stride;
#pragma omp simd
    for (int64_t j = 0; j < columns; ++j) sums[j] += x[j];
  }
}

template <typename T>
constexpr GemmLoops kGemmLoops = {.size = sizeof(T),
                                  .panel_width = kWidth<T>,
                                  .outer = Outer<T>,
                                  .add = Add<T>,
                                  .packed = Packed<T>,
                                  .dots = Dots<T>,
                                  .dot = Dot<T>,
                                  .pack = Pack<T>};

}  // namespace

// For IntegerLoops::pairs.
extern const GemmLoops kPairLoops = {.size = sizeof(int32_t),
                                     .panel_width = kWidth<int32_t>,
                                     .outer = Outer<int32_t>,
                                     .add = Add<int32_t>,
                                     .packed = Packed<int32_t>};

void InstallGemm(Loops& loops) {
  loops.gemm.Set("matmul", kDtypeOf<float>, &kGemmLoops<float>);
  loops.gemm.Set("matmul", kDtypeOf<double>, &kGemmLoops<double>);
  // Sums that wrap have the same bits whatever their sign.
  loops.gemm.Set("matmul", kDtypeOf<int32_t>, &kGemmLoops<uint32_t>);
  loops.gemm.Set("matmul", kDtypeOf<uint32_t>, &kGemmLoops<uint32_t>);
  loops.gemm.Set("matmul", kDtypeOf<int64_t>, &kGemmLoops<uint64_t>);
  loops.gemm.Set("matmul", kDtypeOf<uint64_t>, &kGemmLoops<uint64_t>);
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
  InstallWordGemm(loops);
#endif
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
