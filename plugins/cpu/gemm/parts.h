// The terms in which products of matrices are described and cut up.

#ifndef TENSORPLUG_PLUGINS_CPU_GEMM_PARTS_H_
#define TENSORPLUG_PLUGINS_CPU_GEMM_PARTS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/simd/gemm_loops.h"

namespace tp::cpu {

// The sizes of a product: (rows x depth) times (depth x columns). None is 0.
struct Extents {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

// What is applied to each finished block of a result while that block is in
// cache: first the addends, and then `rest`.
struct Epilogue {
  // The addends, moved to the block's first element.
  Addends AddendsOf(const Target& block) const {
    Addends moved = addends;
    for (Addend& x : std::span(moved.each).first(moved.count)) {
      const int64_t first = (block.data - result) / gemm->size;
      x.data +=
          (first / block.stride * x.stride + first % block.stride) * gemm->size;
    }
    return moved;
  }

  void Add(const Target& block) const {
    if (addends.count == 0) return;
    const Addends moved = AddendsOf(block);
    for (const Addend& x : std::span(moved.each).first(moved.count)) {
      gemm->add(block.data, block.stride, x, block.rows, block.columns);
    }
  }

  void operator()(const Target& block) const {
    Add(block);
    if (rest) rest(block);
  }

  const GemmLoops* gemm = nullptr;
  const std::byte* result = nullptr;
  Addends addends;  // Each has the shape of the whole result.
  std::function<void(const Target& block)> rest;  // May be null.
};

// Cuts `total` into the fewest nearly equal parts of at most `limit`, and
// returns the length of the longest.
constexpr int64_t EvenPart(int64_t total, int64_t limit) {
  return total <= limit ? total : DivideUp(total, DivideUp(total, limit));
}

// All of c = a b, or of c += a b, as if it were one tile.
inline Tiles TilesOf(Matrix a, Matrix b, Target c, int64_t depth,
                     bool accumulate) {
  return {.a = a.data,
          .a_row_stride = a.row_stride,
          .a_column_stride = a.column_stride,
          .b = b.data,
          .b_row_stride = b.row_stride,
          .b_column_stride = b.column_stride,
          .c = c.data,
          .c_stride = c.stride,
          .rows = c.rows,
          .depth = depth,
          .columns = c.columns,
          .accumulate = accumulate};
}

// Moves on by `count` steps of a series.
inline void Advance(Tiles& tiles, const Series& series, int64_t count) {
  tiles.a += count * series.a_step;
  tiles.b += count * series.b_step;
  tiles.c += count * series.c_step;
}

// Cuts `whole` into the fewest strips of at most `most` rows, and calls
// visit(first, series) for those of each height. The heights differ by one at
// most, as two middling strips are faster than a full one and a thin one.
template <typename Visit>
void ForStrips(Tiles whole, int64_t most, int64_t size, const Visit& visit) {
  const int64_t strips = whole.rows > most ? DivideUp(whole.rows, most) : 1;
  const int64_t height = strips > 1 ? whole.rows / strips : whole.rows;
  const int64_t taller = whole.rows - strips * height;
  const auto take = [&](int64_t count, int64_t rows) {
    const Series down = {.count = count,
                         .a_step = rows * whole.a_row_stride * size,
                         .c_step = rows * whole.c_stride * size};
    whole.rows = rows;
    visit(whole, down);
    Advance(whole, down, count);
  };
  if (taller > 0) take(taller, height + 1);
  take(strips - taller, height);
}

// Cuts `whole` into panels of `width` columns that are `b_step` bytes apart,
// and calls visit(first, series) for the full ones and for a narrower last one.
template <typename Visit>
void ForPanels(Tiles whole, int64_t width, int64_t b_step, int64_t size,
               const Visit& visit) {
  const Series across = {
      .count = whole.columns / width, .b_step = b_step, .c_step = width * size};
  const int64_t rest = whole.columns - across.count * width;
  whole.columns = width;
  if (across.count > 0) visit(whole, across);
  if (rest == 0) return;
  Advance(whole, across, across.count);
  whole.columns = rest;
  visit(whole, Series());
}

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_GEMM_PARTS_H_
