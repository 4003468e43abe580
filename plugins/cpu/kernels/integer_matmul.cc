// Products of int8, uint8 or int16 matrices, summed in int32. Both operands are
// widened a block at a time, to the pairs of simd/unpacking_loops.h. If there
// are few rows, the right one is widened in registers.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/gemm/panels.h"
#include "plugins/cpu/kernels/matmul.h"
#include "plugins/cpu/kernels/products.h"
#include "plugins/cpu/simd/unpacking_loops.h"

namespace tp::cpu {
namespace {

// With more rows, packing beats a sweep.
constexpr int64_t kMaxSweepRows = 6;

// Multiplies matrices of one dtype and depth, on one thread. Sums are exact, so
// each part of a product may have a method of its own.
class IntegerGemm {
 public:
  IntegerGemm(const Loops& loops, DLDataType dtype, int64_t depth,
              int64_t columns)
      : loops_(loops),
        integers_(*loops.integers.Find("matmul", dtype)),
        size_(SizeOf(dtype)),
        depth_(depth),
        panels_(loops, *integers_.pairs, DivideUp(depth, 2), columns) {}

  Preference PreferenceFor(Extents e, Matrix b) const {
    return {
        InPlaceLoop(e.rows, e.columns, b) ? e.columns : panels_.block_columns(),
        false,
        std::max(panels_.workspace_bytes(),
                 std::min(e.rows, kMaxIntegerDotRows) * PaddedPairs() *
                     integers_.pairs->size)};
  }

  void Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                const Epilogue& finish) const;

 private:
  int64_t PaddedPairs() const {
    return RoundUp(DivideUp(depth_, 2), IntegerLoops::kPaddedPairs);
  }
  // Null if it is better to pack `b`.
  GemmLoops::Loop InPlaceLoop(int64_t rows, int64_t columns, Matrix b) const;
  // Each of these takes `pairs` pairs, from the one at `first` in depth on.
  void WidenRows(Matrix a, int64_t first, int64_t pairs, int64_t rows,
                 int16_t* out) const;
  void MakePanels(Matrix b, int64_t first, int64_t pairs, int64_t columns,
                  int16_t* out) const;

  const Loops& loops_;
  const IntegerLoops& integers_;
  int64_t size_;   // Of an integer.
  int64_t depth_;  // In integers.
  PanelGemm panels_;
};

GemmLoops::Loop IntegerGemm::InPlaceLoop(int64_t rows, int64_t columns,
                                         Matrix b) const {
  if (b.row_stride == 1 && depth_ >= IntegerLoops::kMinDotDepth &&
      (rows <= kMaxIntegerDotRows || columns <= kDotColumns)) {
    return integers_.dots;
  }
  const bool sweeps = b.column_stride == 1 && rows <= kMaxSweepRows &&
                      columns >= IntegerLoops::kMinSweepColumns;
  return sweeps ? integers_.sweep : nullptr;
}

void IntegerGemm::WidenRows(Matrix a, int64_t first, int64_t pairs,
                            int64_t rows, int16_t* out) const {
  constexpr int64_t kRows = 32;  // Of a tile.
  const int64_t depth = std::min(2 * pairs, depth_ - 2 * first);
  const bool dense = a.column_stride == 1;
  const int64_t most = dense ? depth : kTileBytes / kRows / size_;
  Tile tile;
  for (int64_t row = 0; row < rows; row += kRows) {
    const int64_t count = std::min(kRows, rows - row);
    for (int64_t k = 0; k < depth; k += most) {
      const int64_t length = std::min(most, depth - k);
      Matrix from = a.From(row, 2 * first + k, size_);
      if (!dense) {
        CopyMatrix(loops_, from, {tile.data(), most, count, length}, size_);
        from = {tile.data(), most, 1};
      }
      for (int64_t i = 0; i < count; ++i) {
        integers_.widen(out + 2 * pairs * (row + i) + k,
                        from.From(i, 0, size_).data, length);
      }
    }
  }
  for (int64_t row = 0; row < rows && depth < 2 * pairs; ++row) {
    std::fill(out + 2 * pairs * row + depth, out + 2 * pairs * (row + 1), 0);
  }
}

void IntegerGemm::MakePanels(Matrix b, int64_t first, int64_t pairs,
                             int64_t columns, int16_t* out) const {
  const int64_t width = integers_.pairs->panel_width;
  const int64_t depth = std::min(2 * pairs, depth_ - 2 * first);
  b = b.From(2 * first, 0, size_);
  int64_t column = 0;
  if (b.column_stride == 1) {
    integers_.pack(out, b.data, b.row_stride, depth, columns / width);
    column = columns / width * width;
  }
  if (column == columns) return;

  // The remaining panels are gathered into pairs first, and then widened.
  Tile tile{};
  const int64_t row_bytes = width * 2 * size_;
  const int64_t most = 2 * (kTileBytes / row_bytes);
  const int64_t step = b.column_stride * size_;
  for (; column < columns; column += width) {
    const int64_t count = std::min(width, columns - column);
    for (int64_t k = 0; k < depth; k += most) {
      const Matrix from = b.From(k, column, size_);
      const int64_t length = std::min(most, depth - k);
      const int64_t paired = b.row_stride == 1 ? length / 2 : 0;
      if (paired > 0) {
        Transpose(loops_, tile.data(), row_bytes, from.data, step, count,
                  paired, 2 * size_);
      }
      for (int64_t i = 2 * paired; i < length; ++i) {
        CopyRun(tile.data() + i / 2 * row_bytes + i % 2 * size_, 2 * size_,
                from.From(i, 0, size_).data, step, count, size_);
      }
      integers_.widen(out + 2 * pairs * column + k * width, tile.data(),
                      RoundUp(length, 2) * width);
    }
  }
}

void IntegerGemm::Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                           const Epilogue& finish) const {
  const auto wide = [](std::byte* out) {
    return reinterpret_cast<int16_t*>(out);
  };
  if (const GemmLoops::Loop loop = InPlaceLoop(c.rows, c.columns, b)) {
    for (int64_t row = 0; row < c.rows; row += kMaxIntegerDotRows) {
      const Target band = c.Rows(
          row, std::min(row + kMaxIntegerDotRows, c.rows), sizeof(int32_t));
      WidenRows(a.From(row, 0, size_), 0, PaddedPairs(), band.rows,
                wide(workspace));
      loop(TilesOf({workspace, PaddedPairs(), 1}, b, band, depth_, false));
      finish(band);
    }
    return;
  }
  const auto left = [&](int64_t row, int64_t first, int64_t rows, int64_t pairs,
                        std::byte* out) {
    WidenRows(a.From(row, 0, size_), first, pairs, rows, wide(out));
  };
  const auto right = [&](int64_t first, int64_t column, int64_t pairs,
                         int64_t columns, std::byte* out) {
    MakePanels(b.From(0, column, size_), first, pairs, columns, wide(out));
    return integers_.pairs;
  };
  panels_.Multiply(std::cref(left), {std::cref(right)}, c, workspace, finish);
}

// Computes each product of a matrix and a column as its transpose, a row times
// a matrix, so that the matrix is read in place.
void MultiplyByColumn(const Launch& launch, const Products& p,
                      DLDataType dtype) {
  Products turned = p;
  turned.each = {1, p.each.depth, p.each.rows};
  const IntegerGemm gemm(launch.loops, dtype, p.each.depth, p.each.rows);
  const auto multiply = [&](int64_t i, int64_t, int64_t first, Target c,
                            std::byte* workspace) {
    gemm.Multiply(p.b[i].Transposed(),
                  p.a[i].From(first, 0, SizeOf(dtype)).Transposed(), c,
                  workspace, {});
    p.finish({c.data, 1, c.columns, 1});
  };
  ShareParts(launch, turned,
             gemm.PreferenceFor(turned.each, p.a[0].Transposed()),
             std::cref(multiply));
}

}  // namespace

void MultiplyIntegers(const Launch& launch, const ProductCall& call) {
  const StagedInput x1(launch, *call.factors[0]);
  const StagedInput x2(launch, *call.factors[1]);
  const Products p = Products::Of(
      *launch.loops.integers.Find("matmul", x1->dtype)->pairs, *x1, *x2, call);
  if (p.each.columns == 1 && p.each.rows > 1) {
    return MultiplyByColumn(launch, p, x1->dtype);
  }
  if (call.packed == nullptr && p.each.rows > kMaxRowsWithoutWords &&
      p.each.columns > kDotColumns && MultiplyWords(launch, p, x1->dtype)) {
    return;
  }
  const IntegerGemm gemm(launch.loops, x1->dtype, p.each.depth, p.each.columns);
  const int64_t size = SizeOf(x1->dtype);
  const auto right = [&](int64_t i) {
    return call.packed != nullptr ? Matrix{call.packed, 1, p.each.depth}
                                  : p.b[i];
  };
  const auto multiply = [&](int64_t i, int64_t row, int64_t column, Target c,
                            std::byte* workspace) {
    gemm.Multiply(p.a[i].From(row, 0, size), right(i).From(0, column, size), c,
                  workspace, p.finish);
  };
  ShareParts(launch, p, gemm.PreferenceFor(p.each, right(0)),
             std::cref(multiply));
}

}  // namespace tp::cpu
