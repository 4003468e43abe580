// A batch of products of matrices, and how threads share it.

#ifndef TENSORPLUG_PLUGINS_CPU_KERNELS_PRODUCTS_H_
#define TENSORPLUG_PLUGINS_CPU_KERNELS_PRODUCTS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "plugins/cpu/device/launch.h"
#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/gemm/parts.h"
#include "plugins/cpu/kernels/matmul.h"
#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/unpacking_loops.h"

namespace tp::cpu {

// Dense results c[i] = a[i] b[i].
struct Products {
  // For IsDeep: the least depth, and the most partial sums that all the pieces
  // of a product may hold together.
  static constexpr int64_t kMinDepth = 4096;
  static constexpr int64_t kMaxSums = int64_t{1} << 18;

  // The products of a call. x1 and x2 are its factors, or staged copies of
  // them.
  static Products Of(const GemmLoops& loops, const TpTensor& x1, TpTensor x2,
                     const ProductCall& call);

  Target Block(int64_t i, int64_t row, int64_t column, int64_t height,
               int64_t width) const {
    return {c + ((i * each.rows + row) * each.columns + column) * loops.size,
            each.columns, std::min(height, each.rows - row),
            std::min(width, each.columns - column)};
  }

  // Whether it is one small result of great depth, which is best cut by depth.
  bool IsDeep() const {
    return each.depth >= std::max(kMinDepth, 8 * (each.rows + each.columns)) &&
           16 * each.rows * each.columns <= kMaxSums && a.count() == 1;
  }

  // The same products, for other loops with sums of the same size.
  Products With(const GemmLoops& other) const {
    return {other, a, b, run, each, c, finish};
  }

  const GemmLoops& loops;
  Matrices a;
  Matrices b;
  int64_t run;  // This many consecutive operands are evenly spaced.
  Extents each;
  std::byte* c;
  const Epilogue& finish;
};

// The cost of a product, as the elements of a cheap op that take about as long.
constexpr int64_t CostOf(Extents e) {
  return (e.rows * e.columns / 8 + (e.rows + e.columns) / 4 + 1) *
         (e.depth + 2);
}

// How many threads the products have enough work for.
int64_t ThreadsFor(const Launch& launch, const Products& p);

// The columns in each piece of a product of a few rows, whose time goes into
// reading the right operand. Memory is slow at the start of a piece, so each of
// `shares` threads gets only one, unless that would be very long.
int64_t StreamedColumns(Extents e, int64_t shares);

// The shape of the parts in which a product is best shared among threads.
struct Preference {
  int64_t columns;
  bool tall;
  int64_t workspace_bytes;
};

// Computes `c`, which is the part of result `i` from `row` and `column` on.
using MultiplyPart = std::function<void(int64_t i, int64_t row, int64_t column,
                                        Target c, std::byte* workspace)>;

// Cuts the results into parts, and has threads call `multiply` for them. Parts
// are numbered by product, then by block of columns, then by row, and a thread
// takes a range of them. Each thread packs for itself, so none waits for
// another.
void ShareParts(const Launch& launch, const Products& p, Preference best,
                const MultiplyPart& multiply);

// Computes a call in which each product is a dense row times a dense column.
// Returns false, having written nothing, for any other, or if they are short.
bool MultiplyDots(const Launch& launch, const ProductCall& call);

// Runs the `dots` or the `sweep` of `halves` on pieces of the depth, which
// bounds the rounding error. `gemm` is for float32, and `c` is what `tiles`
// fills.
void RunHalves(const Launch& launch, const GemmLoops& gemm,
               const HalfLoops& halves, GemmLoops::Loop loop, Tiles tiles,
               Target c);

// Multiplies aligned operands of `dtype` by the loops of simd/word_loops.h.
// Returns false, having written nothing, if there are none, or if `b` is dense
// on neither side.
bool MultiplyWords(const Launch& launch, const Products& given,
                   DLDataType dtype);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_KERNELS_PRODUCTS_H_
