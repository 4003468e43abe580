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

// Two middling strips are faster than a full one and a thin one.
int64_t StripRows(int64_t left) {
  if (left >= 2 * kStripRows) return kStripRows;
  return left > kStripRows ? (left + 1) / 2 : left;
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

int64_t Gemm::PanelOffset(int64_t k, int64_t column, int64_t columns) const {
  const int64_t width = product_.panel_width;
  return (k * DivideUp(columns, width) * width +
          column * std::min(block_depth_, depth_ - k)) *
         size_;
}

template <typename BlockOf>
void Gemm::MultiplyBlocks(Matrix a, Target c, std::byte* workspace,
                          const Epilogue& finish,
                          const BlockOf& block_of) const {
  std::byte* band = workspace + block_columns_ * block_depth_ * size_;
  for (int64_t column = 0; column < c.columns; column += block_columns_) {
    for (int64_t k = 0; k < depth_; k += block_depth_) {
      Strip strip = {.c = c.data + column * size_,
                     .c_stride = c.stride,
                     .depth = std::min(block_depth_, depth_ - k),
                     .columns = std::min(block_columns_, c.columns - column),
                     .accumulate = k > 0};
      strip.b = block_of(k, column, strip);
      const bool last = k + strip.depth == depth_;
      MultiplyBlock(a.From(0, k, size_), c.rows, strip, band,
                    last && finish ? &finish : nullptr);
    }
  }
}

void Gemm::Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                    const Epilogue& finish) const {
  MultiplyBlocks(a, c, workspace, finish,
                 [&](int64_t k, int64_t column, const Strip& strip) {
                   PackPanels(b.From(k, column, size_), strip.depth,
                              strip.columns, workspace);
                   return workspace;
                 });
}

void Gemm::Multiply(Matrix a, Panels b, Target c, std::byte* workspace,
                    const Epilogue& finish) const {
  MultiplyBlocks(a, c, workspace, finish,
                 [&](int64_t k, int64_t column, const Strip&) {
                   return b.data + PanelOffset(k, b.first + column, b.columns);
                 });
}

void Gemm::Stream(Matrix a, Panels b, Target c) const {
  const int64_t width = product_.panel_width;
  const int64_t strips = DivideUp(c.rows, kStripRows);
  const auto panel = [&](int64_t k, int64_t column) {
    return b.data + PanelOffset(k, b.first + column, b.columns);
  };
  Strip strip = {.a_stride = a.row_stride,
                 .c_stride = c.stride,
                 .ahead_step = DivideUp(width * size_, strips)};
  for (int64_t k = 0; k < depth_; k += block_depth_) {
    strip.depth = std::min(block_depth_, depth_ - k);
    strip.accumulate = k > 0;
    for (int64_t column = 0; column < c.columns; column += width) {
      strip.b = panel(k, column);
      strip.columns = std::min(width, c.columns - column);
      strip.ahead = column + width < c.columns ? panel(k, column + width)
                    : k + strip.depth < depth_ ? panel(k + strip.depth, 0)
                                               : nullptr;
      for (int64_t row = 0; row < c.rows; row += strip.rows) {
        strip.rows = StripRows(c.rows - row);
        strip.a = a.From(row, k, size_).data;
        strip.c = c.data + (row * c.stride + column) * size_;
        product_.packed(strip);
        if (strip.ahead) strip.ahead += strip.ahead_step * strip.depth;
      }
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
  if (b.column_stride == 1 && product_.pack != nullptr) {
    return product_.pack(out, b.data, b.row_stride, depth, columns);
  }
  for (int64_t column = 0; column < columns; column += width) {
    std::byte* panel = out + column * depth * size_;
    const int64_t used = std::min(width, columns - column);
    // Stale bytes could be subnormal, and so slow.
    if (used < width) std::memset(panel, 0, depth * width * size_);
    Pack(b.From(0, column, size_), depth, used, panel, width);
  }
}

void Gemm::MultiplyBlock(Matrix a, int64_t rows, Strip strip, std::byte* band,
                         const Epilogue* finish) const {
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
      strip.rows = StripRows(count - row);
      strip.next_rows =
          streams ? std::min(rows - first - row - strip.rows, kStripRows) : 0;
      strip.a = dense.From(row, 0, size_).data;
      strip.c = c + (first + row) * strip.c_stride * size_;
      product_.packed(strip);
      if (finish != nullptr) {
        (*finish)(static_cast<std::byte*>(strip.c), strip.rows, strip.columns);
      }
    }
  }
}

}  // namespace tp::cpu
