#include "plugins/cpu/gemm/gemm.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "plugins/cpu/device/allocator.h"
#include "plugins/cpu/device/view.h"

namespace tp::cpu {
namespace {

constexpr int64_t kLine = Allocator::kAlignment;
// The most terms that are added in order, which bounds the rounding error.
constexpr int64_t kMaxTerms = 512;
// What can be counted on to stay in the first-level cache.
constexpr int64_t kNearBytes = int64_t{16} << 10;
// Rows that are at most this far apart spread well over the sets of that cache.
constexpr int64_t kNearStrideBytes = 512;
// That cache's associativity: the rows that it holds at any stride.
constexpr int64_t kWays = 8;
// To read an operand of at least this many elements in order, it is worth
// copying the other operand, or the result.
constexpr int64_t kLarge = 4096;
// The longest side of a result that is called thin.
constexpr int64_t kThin = 32;
// Packing `b` does not pay for so few rows.
constexpr int64_t kFewRows = 2 * kTileRows;

// Whether dot products beat outer ones, for a product with no more rows than
// columns. They use every lane, but end with a sum across the lanes.
bool SuitsDots(const GemmLoops& gemm, Extents e, Matrix a, Matrix b,
               bool swapped) {
  const int64_t width = gemm.panel_width;
  if (gemm.dots == nullptr || b.row_stride != 1 || 2 * e.rows >= kThin ||
      2 * e.depth < width ||
      e.rows * (e.depth + 4 * width) >= width * e.depth) {
    return false;
  }
  const bool large = e.columns * e.depth >= kLarge;
  if (a.column_stride != 1) return large && e.columns >= 4 * e.rows;
  return large || !swapped || e.rows == 1;
}

// Whether to compute b' a', so that a large operand need not be transposed.
bool SuitsSwapping(const GemmLoops& gemm, Extents e, Matrix a, Matrix b) {
  const auto [thin, wide] = std::minmax(e.rows, e.columns);
  if (thin == 1) return e.rows > 1 && a.row_stride == 1;
  if (thin > kThin || e.depth <= 2 * kWays || wide * e.depth < kLarge) {
    return false;
  }
  if (e.rows > e.columns) return a.row_stride == 1 && wide >= 2 * thin;
  // The rows become columns, and must then nearly fill their vectors.
  const int64_t idle = RoundUp(thin, gemm.panel_width / 2) - thin;
  return b.row_stride == 1 && wide >= 8 * thin && 8 * idle <= thin;
}

// Calls a loop for the tiles of three nested series, and leaves the longest of
// them to the loop.
void RunSeries(GemmLoops::Loop loop, Tiles tiles, const Series* outer,
               const Series* middle, const Series* inner) {
  if (middle->count > inner->count) std::swap(middle, inner);
  if (outer->count > inner->count) std::swap(outer, inner);
  tiles.series = *inner;
  for (int64_t i = 0; i < outer->count; ++i) {
    for (int64_t j = 0; j < middle->count; ++j) {
      loop(tiles);
      Advance(tiles, *middle, 1);
    }
    Advance(tiles, *middle, -middle->count);
    Advance(tiles, *outer, 1);
  }
}

// Cuts each of a batch of products into tiles of at most height x width.
void RunTiles(GemmLoops::Loop loop, const Tiles& whole, int64_t height,
              int64_t width, int64_t size, const Series& batch) {
  const int64_t b_step = width * whole.b_column_stride * size;
  ForStrips(whole, height, size, [&](const Tiles& strip, const Series& down) {
    ForPanels(strip, width, b_step, size,
              [&](const Tiles& tiles, const Series& across) {
                RunSeries(loop, tiles, &batch, &down, &across);
              });
  });
}

// Computes dot products for one strip of rows. Each tile takes one column from
// each quarter of `b`, since memory is fastest in a few long streams. Returns
// the columns that it has covered.
int64_t RunQuarters(const GemmLoops& gemm, Tiles tiles) {
  const int64_t quarter = tiles.columns / kDotColumns;
  tiles.series = {.count = quarter,
                  .b_step = tiles.b_column_stride * gemm.size,
                  .c_step = gemm.size};
  tiles.columns = kDotColumns;
  tiles.b_column_stride *= quarter;
  tiles.c_column_stride = quarter;
  gemm.dots(tiles);
  return quarter * kDotColumns;
}

// Replaces `a` with the transpose of `b`, and `b` with that of `a`.
void SwapOperands(Matrix& a, Matrix& b) {
  a = std::exchange(b, a.Transposed()).Transposed();
}

// The greatest depth of one block of dot products: kMaxTerms for each lane.
int64_t LongestDot(const GemmLoops& gemm) {
  return kMaxTerms * gemm.panel_width / 2;
}

}  // namespace

int64_t SpreadStride(int64_t columns, int64_t size) {
  if (columns == 1) return 1;
  return (DivideUp(columns * size, kLine) | 1) * kLine / size;
}

void AddProduct(const GemmLoops& gemm, Matrix a, Matrix b, Target c,
                int64_t depth) {
  const int64_t size = gemm.size;
  const int64_t width = gemm.panel_width;
  const int64_t b_step = width * b.column_stride * size;
  ForStrips(TilesOf(a, b, c, depth, true), kTileRows, size,
            [&](Tiles strip, const Series& down) {
              for (int64_t i = 0; i < down.count; ++i) {
                ForPanels(strip, width, b_step, size,
                          [&](Tiles& tiles, const Series& across) {
                            tiles.series = across;
                            gemm.outer(tiles);
                          });
                Advance(strip, down, 1);
              }
            });
}

Gemm::Plan Gemm::Choose(const GemmLoops& gemm, Extents whole, Matrix a,
                        Matrix b) {
  const int64_t size = gemm.size;
  const Extents turned = {whole.columns, whole.depth, whole.rows};
  if (whole.rows <= whole.columns && SuitsDots(gemm, whole, a, b, false)) {
    return {Method::kDots, false, whole, PanelGemm::kDepthBytes,
            a.column_stride != 1};
  }
  if (whole.rows > whole.columns &&
      SuitsDots(gemm, turned, b.Transposed(), a.Transposed(), true)) {
    return {Method::kDots, true, turned, PanelGemm::kDepthBytes,
            b.row_stride != 1};
  }

  const bool swapped = SuitsSwapping(gemm, whole, a, b);
  if (swapped) SwapOperands(a, b);
  const Extents e = swapped ? turned : whole;
  const auto plan = [&](Method method, int64_t depth_bytes) {
    return Plan{method, swapped, e, depth_bytes};
  };
  const bool dense = b.column_stride == 1 || e.columns == 1;
  const bool near =
      std::max(std::abs(b.row_stride), e.columns) * size <= kNearStrideBytes;
  const bool large = e.depth * e.columns >= kLarge;
  // Up to three rows have too few sums to hide the latency of a multiply-add. A
  // sweep's tiles are shallow, so the processor overlaps several of them.
  if (dense && large && e.rows <= kFewRows && e.depth > 2 * kWays &&
      (!near || e.rows <= 3)) {
    return plan(Method::kSweep, (near ? 2 : 1) * kWays * size);
  }
  const bool a_fits =
      e.depth <= kWays || std::abs(a.column_stride) * size <= kNearStrideBytes;
  const bool b_fits =
      dense ? e.rows <= kFewRows ||
                  (near && (e.rows <= kThin ||
                            e.depth * e.columns * size <= kNearBytes))
            : e.columns <= 4 && e.rows <= kTileRows;  // Column by column.
  if (a_fits && b_fits) return plan(Method::kInPlace, PanelGemm::kDepthBytes);
  // With few rows, packing is much of the work, and is fastest on wide blocks.
  const int64_t depth_bytes =
      dense && e.rows <= 3 * kThin
          ? std::clamp(PanelGemm::kBlockBytes / e.columns, 128 * size,
                       PanelGemm::kDepthBytes)
          : PanelGemm::kDepthBytes;
  return plan(Method::kPacked, depth_bytes);
}

Gemm::Gemm(const Loops& loops, const GemmLoops& gemm, Extents whole, Matrix a,
           Matrix b)
    : loops_(loops),
      gemm_(gemm),
      whole_(whole),
      plan_(Choose(gemm, whole, a, b)),
      panels_(loops, gemm, whole.depth, plan_.extents.columns,
              plan_.depth_bytes) {
  const auto [rows, depth, columns] = plan_.extents;
  const int64_t size = gemm.size;
  if (plan_.method == Method::kPacked) work_bytes_ = panels_.workspace_bytes();
  if (plan_.copies_a) {
    work_bytes_ = rows * std::min(depth, LongestDot(gemm)) * size;
  }

  // A sweep goes over its sums again and again, and the rows of the result
  // might compete with those of `b` for one set of the cache.
  const auto [thin, wide] = std::minmax(whole.rows, whole.columns);
  if (thin > 1 && (plan_.swapped || plan_.method == Method::kSweep)) {
    // The other methods copy the thin operand anew each time.
    const int64_t room = (plan_.method == Method::kSweep ? 2 : 8) * kNearBytes;
    stage_length_ = std::min(wide, RoundUp(room / (thin * size), 96));
    stage_stride_ = SpreadStride(std::min(columns, stage_length_), size);
    stage_bytes_ = std::min(rows, stage_length_) * stage_stride_ * size;
  }
  if (plan_.method == Method::kSweep &&
      depth > kMaxTerms * panels_.block_depth()) {
    work_bytes_ = thin > 1 ? stage_bytes_ : wide * size;
  }
}

int64_t Gemm::best_columns() const {
  return plan_.method == Method::kPacked && !plan_.swapped
             ? panels_.block_columns()
             : whole_.columns;
}

void Gemm::Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                    const Epilogue& finish) const {
  if (stage_length_ > 0) return MultiplyStaged(a, b, c, workspace, finish);
  if (plan_.method == Method::kPacked && !plan_.swapped) {
    return panels_.Multiply(a, b, c, workspace, finish);
  }
  const int64_t size = gemm_.size;
  // A band of `a` stays in cache from one panel of `b` to the next.
  const int64_t band =
      plan_.swapped || c.rows <= 2 * kThin
          ? c.rows
          : kTileRows * std::max<int64_t>(kNearBytes / kTileRows / size /
                                              (whole_.depth + whole_.columns),
                                          kWays);
  for (int64_t row = 0; row < c.rows; row += band) {
    const Target block = {c.data + row * c.stride * size, c.stride,
                          std::min(band, c.rows - row), c.columns};
    Compute(a.From(row, 0, size), b, block, {}, workspace);
    finish(block);
  }
}

void Gemm::MultiplyEach(Matrix a, Matrix b, Target c, Series series,
                        std::byte* workspace, const Epilogue& finish) const {
  const auto [rows, depth, columns] = whole_;
  // Small products go together, a tile of each in turn.
  const bool together = series.count > 1 && workspace_bytes() == 0;
  const int64_t bytes =
      ((rows + columns) * depth + rows * columns) * gemm_.size;
  const int64_t most = together ? std::max<int64_t>(kNearBytes / bytes, 1) : 1;
  for (int64_t left = series.count; left > 0; left -= most) {
    if (most == 1) {
      Multiply(a, b, c, workspace, finish);
    } else {
      series.count = std::min(left, most);
      Compute(a, b, c, series, workspace);
      finish({c.data, c.stride, series.count * rows, columns});
    }
    a.data += most * series.a_step;
    b.data += most * series.b_step;
    c.data += most * series.c_step;
  }
}

void Gemm::MultiplyStaged(Matrix a, Matrix b, Target c, std::byte* workspace,
                          const Epilogue& finish) const {
  const int64_t size = gemm_.size;
  const Matrix stage = {workspace, stage_stride_, 1};
  for (int64_t row = 0; row < c.rows; row += stage_length_) {
    for (int64_t column = 0; column < c.columns; column += stage_length_) {
      const Target block = {c.data + (row * c.stride + column) * size, c.stride,
                            std::min(stage_length_, c.rows - row),
                            std::min(stage_length_, c.columns - column)};
      Compute(a.From(row, 0, size), b.From(0, column, size),
              {workspace, stage_stride_, block.rows, block.columns}, {},
              workspace + stage_bytes_);
      CopyMatrix(loops_, plan_.swapped ? stage.Transposed() : stage, block,
                 size);
      finish(block);
    }
  }
}

void Gemm::Compute(Matrix a, Matrix b, Target c, Series batch,
                   std::byte* workspace) const {
  if (plan_.swapped) {
    SwapOperands(a, b);
    std::swap(c.rows, c.columns);
    std::swap(batch.a_step, batch.b_step);
  }
  switch (plan_.method) {
    case Method::kPacked:
      return panels_.Multiply(a, b, c, workspace, {});
    case Method::kDots:
      return ComputeDots(a, b, c, batch, workspace);
    case Method::kSweep:
      return ComputeSweep(a, b, c, batch, workspace);
    case Method::kInPlace:
      return ComputeOuter(a, b, c, whole_.depth, batch);
  }
}

// A sweep's blocks are shallow, so a deep product needs a second level of sums.
void Gemm::ComputeSweep(Matrix a, Matrix b, Target c, const Series& batch,
                        std::byte* workspace) const {
  const int64_t most = kMaxTerms * panels_.block_depth();
  ComputeOuter(a, b, c, std::min(most, whole_.depth), batch);
  for (int64_t k = most; k < whole_.depth; k += most) {
    ComputeOuter(a.From(0, k, gemm_.size), b.From(k, 0, gemm_.size),
                 {workspace, c.stride, c.rows, c.columns},
                 std::min(most, whole_.depth - k), batch);
    gemm_.add(c.data, c.stride, {workspace, c.stride}, c.rows, c.columns);
  }
}

void Gemm::ComputeOuter(Matrix a, Matrix b, Target c, int64_t depth,
                        const Series& batch) const {
  const int64_t size = gemm_.size;
  const int64_t width = b.column_stride == 1 ? gemm_.panel_width : 1;
  const int64_t block = panels_.block_depth();
  // Blocks of a narrow `b` are too small for a call each.
  const int64_t row_bytes = std::max(std::abs(b.row_stride), c.columns) * size;
  const int64_t most =
      batch.count == 1 && block < depth ? kNearBytes / (block * row_bytes) : 1;
  Series along = {.a_step = block * a.column_stride * size,
                  .b_step = block * b.row_stride * size};
  for (int64_t k = 0; k < depth; k += along.count * block) {
    const int64_t left = depth - k;
    along.count =
        k > 0 && most > 1 ? std::clamp<int64_t>(left / block, 1, most) : 1;
    RunTiles(gemm_.outer,
             TilesOf(a.From(0, k, size), b.From(k, 0, size), c,
                     std::min(block, left), k > 0),
             kTileRows, width, size, along.count > 1 ? along : batch);
  }
}

void Gemm::ComputeDots(Matrix a, Matrix b, Target c, const Series& batch,
                       std::byte* workspace) const {
  const int64_t size = gemm_.size;
  for (int64_t k = 0, depth = 0; k < whole_.depth; k += depth) {
    depth = whole_.depth - k;
    if (depth > LongestDot(gemm_)) depth = LongestDot(gemm_) / 2;
    Matrix left = a.From(0, k, size);
    if (plan_.copies_a) {
      CopyMatrix(loops_, left, {workspace, depth, c.rows, depth}, size);
      left = {workspace, depth, 1};
    }
    int64_t column = 0;
    if (c.rows <= kDotRows && batch.count == 1) {
      column = RunQuarters(gemm_,
                           TilesOf(left, b.From(k, 0, size), c, depth, k > 0));
    }
    // These columns stay in cache from one strip to the next.
    const int64_t band =
        c.rows <= kDotRows
            ? c.columns
            : RoundUp(DivideUp(kNearBytes, depth * size), kDotColumns);
    for (; column < c.columns; column += band) {
      const Target sums = {c.data + column * size, c.stride, c.rows,
                           std::min(band, c.columns - column)};
      RunTiles(plan_.extents.columns == 1 ? gemm_.dot : gemm_.dots,
               TilesOf(left, b.From(k, column, size), sums, depth, k > 0),
               kDotRows, kDotColumns, size, batch);
    }
  }
}

}  // namespace tp::cpu
