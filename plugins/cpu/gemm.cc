#include "plugins/cpu/gemm.h"

#include <algorithm>
#include <cstring>

#include "plugins/cpu/copy.h"

namespace tp::cpu {
namespace {

// A strip of `a` then fills under half of a 32 KiB first-level cache, and a
// block of `b` half of a 512 KiB second-level one.
constexpr int64_t kDepthBytes = 2048;
constexpr int64_t kBlockBytes = int64_t{256} << 10;
// The rows of `a` that are copied at once if they are not dense.
constexpr int64_t kBandRows = 8 * kStripRows;

// The length of the fewest equal parts of `total` that are at most `limit`.
int64_t EvenPart(int64_t total, int64_t limit) {
  return total <= limit ? total : DivideUp(total, DivideUp(total, limit));
}

}  // namespace

Gemm::Gemm(const Loops& loops, const ProductLoops& product, int64_t size,
           int64_t depth, int64_t columns)
    : loops_(loops),
      product_(product),
      size_(size),
      depth_(depth),
      block_depth_(EvenPart(depth, kDepthBytes / size)),
      block_columns_(
          product.panel_width *
          EvenPart(DivideUp(columns, product.panel_width),
                   kBlockBytes / (block_depth_ * product.panel_width * size))) {
}

int64_t Gemm::workspace_bytes() const {
  return (block_columns_ + kBandRows) * block_depth_ * size_;
}

void Gemm::Multiply(Matrix a, Matrix b, std::byte* c, int64_t c_stride,
                    int64_t rows, int64_t columns, std::byte* workspace) const {
  std::byte* band = workspace + block_columns_ * block_depth_ * size_;
  for (int64_t column = 0; column < columns; column += block_columns_) {
    for (int64_t k = 0; k < depth_; k += block_depth_) {
      const Strip strip = {
          .b = workspace,
          .c = c + column * size_,
          .c_stride = c_stride,
          .depth = std::min(block_depth_, depth_ - k),
          .columns = std::min(block_columns_, columns - column),
          .accumulate = k > 0};
      PackPanels(b.From(k, column, size_), strip.depth, strip.columns,
                 workspace);
      MultiplyBlock(a.From(0, k, size_), rows, strip, band);
    }
  }
}

void Gemm::Pack(Matrix from, int64_t rows, int64_t columns, std::byte* out,
                int64_t out_stride) const {
  if (from.row_stride == 1 && from.column_stride != 1) {
    const Matrix dense = from.Transposed();
    return Transpose(loops_, out, out_stride * size_, dense.data,
                     dense.row_stride * size_, columns, rows, size_);
  }
  for (int64_t row = 0; row < rows; ++row) {
    CopyRun(out + row * out_stride * size_, size_,
            from.From(row, 0, size_).data, from.column_stride * size_, columns,
            size_);
  }
}

void Gemm::PackPanels(Matrix b, int64_t depth, int64_t columns,
                      std::byte* out) const {
  const int64_t width = product_.panel_width;
  int64_t column = 0;
  if (b.column_stride == 1 && product_.pack != nullptr) {
    column = columns / width * width;
    product_.pack(out, b.data, b.row_stride, depth, column);
  }
  for (; column < columns; column += width) {
    std::byte* panel = out + column * depth * size_;
    const int64_t used = std::min(width, columns - column);
    // Stale bytes could be subnormal, and so slow.
    if (used < width) std::memset(panel, 0, depth * width * size_);
    Pack(b.From(0, column, size_), depth, used, panel, width);
  }
}

void Gemm::MultiplyBlock(Matrix a, int64_t rows, Strip strip,
                         std::byte* band) const {
  auto* c = static_cast<std::byte*>(strip.c);
  const bool in_place = a.column_stride == 1 || strip.depth == 1;
  // A small `a` is likely to be in the cache already.
  const bool streams = in_place && rows * depth_ * size_ > kBlockBytes;
  for (int64_t first = 0; first < rows; first += kBandRows) {
    const int64_t count = std::min(kBandRows, rows - first);
    Matrix dense = a.From(first, 0, size_);
    if (!in_place) {
      Pack(dense, count, strip.depth, band, strip.depth);
      dense = {band, strip.depth, 1};
    }
    strip.a_stride = dense.row_stride;
    for (int64_t row = 0; row < count; row += strip.rows) {
      // Two middling strips are faster than a full one and a thin one.
      const int64_t left = count - row;
      strip.rows =
          left < 2 * kStripRows ? EvenPart(left, kStripRows) : kStripRows;
      strip.next_rows =
          streams ? std::min(rows - first - row - strip.rows, kStripRows) : 0;
      strip.a = dense.From(row, 0, size_).data;
      strip.c = c + (first + row) * strip.c_stride * size_;
      product_.packed(strip);
    }
  }
}

}  // namespace tp::cpu
