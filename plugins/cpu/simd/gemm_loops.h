// The innermost loops of matmul, for one dtype and one instruction set. They
// see aligned elements, and touch none outside a tile.
//
// A product is c = a b. Its depth is the length of the axis that is summed
// over: the columns of `a`, and the rows of `b`.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_GEMM_LOOPS_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_GEMM_LOOPS_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace tp::cpu {

// `count` tiles of a product, each the given number of bytes after the last in
// a, b and c.
struct Series {
  int64_t count = 1;
  int64_t a_step = 0;
  int64_t b_step = 0;
  int64_t c_step = 0;
};

// c = a b, or c += a b, for each of a series of tiles whose sums fit in
// registers. Strides are in elements.
struct Tiles {
  const std::byte* a;
  int64_t a_row_stride;
  int64_t a_column_stride;
  const std::byte* b;
  int64_t b_row_stride;
  int64_t b_column_stride;
  std::byte* c;
  int64_t c_stride;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  bool accumulate;
  Series series;
  int64_t c_column_stride = 1;  // Only `dots` takes another.
};

// Memory that will soon be needed. Tile i prefetches the byte at
// data + i * tile_step + k * depth_step as it takes step k in depth.
struct Prefetch {
  const std::byte* data;
  int64_t tile_step;
  int64_t depth_step;
};

// A matrix to add to a product, with dense rows `stride` elements apart. The
// stride of a bias is 0.
struct Addend {
  const std::byte* data;
  int64_t stride;
};

// What is added to a finished product, in this order.
inline constexpr int kMaxAddends = 2;
struct Addends {
  int count = 0;
  std::array<Addend, kMaxAddends> each;
};

inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kDotRows = 3;
inline constexpr int64_t kDotColumns = 4;

// The loops for one dtype. The value of an element of `c` depends neither on
// the size of its tile nor on its position in it.
struct GemmLoops {
  using Loop = void (*)(const Tiles& tiles);

  int64_t size;  // Of an element.
  int64_t panel_width;
  // Up to kTileRows x panel_width, summed in order. The rows of `b` are dense.
  Loop outer;
  // c += other, for any number of rows and columns.
  void (*add)(std::byte* c, int64_t c_stride, Addend other, int64_t rows,
              int64_t columns);

  // The loops from here on are null in scalar code.
  //
  // Gives the same sums as `outer`, faster, if the rows of `a` are dense and
  // `b` is a whole panel: a dense matrix of panel_width columns. If there are
  // addends, the tiles must lie side by side.
  void (*packed)(const Tiles& tiles, const Prefetch& prefetch,
                 const Addends& addends);
  // Up to kDotRows x kDotColumns, if both operands are dense in depth, which is
  // at least half of panel_width.
  Loop dots;
  Loop dot;  // Likewise for 1 x 1, summed in an order of its own.
  // Makes whole panels of dense rows that are `b_stride` apart.
  void (*pack)(std::byte* out, const std::byte* b, int64_t b_stride,
               int64_t depth, int64_t panels);
  // The most rows that `packed` and `outer` take from a PanelGemm.
  int64_t packed_rows = kTileRows;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_GEMM_LOOPS_H_
