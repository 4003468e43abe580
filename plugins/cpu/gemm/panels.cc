#include "plugins/cpu/gemm/panels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "plugins/cpu/device/view.h"

namespace tp::cpu {
namespace {

// The rows of `a` that are copied at once if they are not dense.
constexpr int64_t kBandRows = 8 * kTileRows;
constexpr int64_t kLineBytes = 64;

}  // namespace

void CopyMatrix(const Loops& loops, Matrix from, Target to, int64_t size) {
  if (from.row_stride == 1 && from.column_stride != 1) {
    return Transpose(loops, to.data, to.stride * size, from.data,
                     from.column_stride * size, to.columns, to.rows, size);
  }
  for (int64_t row = 0; row < to.rows; ++row) {
    CopyRun(to.data + row * to.stride * size, size,
            from.From(row, 0, size).data, from.column_stride * size, to.columns,
            size);
  }
}

PanelGemm::PanelGemm(const Loops& loops, const GemmLoops& gemm, int64_t depth,
                     int64_t columns, int64_t depth_bytes)
    : loops_(loops),
      gemm_(gemm),
      depth_(depth),
      columns_(columns),
      block_depth_(EvenPart(depth, depth_bytes / gemm.size)),
      block_columns_(gemm.panel_width *
                     EvenPart(DivideUp(columns, gemm.panel_width),
                              kBlockBytes / PackedBytes(block_depth_, 1))) {}

int64_t PanelGemm::workspace_bytes() const {
  return (block_columns_ + kBandRows) * block_depth_ * gemm_.size;
}

int64_t PanelGemm::PackedBytes(int64_t depth, int64_t columns) const {
  return depth * RoundUp(columns, gemm_.panel_width) * gemm_.size;
}

int64_t PanelGemm::Offset(int64_t k, int64_t column) const {
  return PackedBytes(k, columns_) +
         column * std::min(block_depth_, depth_ - k) * gemm_.size;
}

void PanelGemm::Pack(Matrix b, int64_t depth, int64_t columns,
                     std::byte* out) const {
  const int64_t width = gemm_.panel_width;
  const int64_t size = gemm_.size;
  int64_t column = 0;
  if (b.column_stride == 1 && gemm_.pack != nullptr) {
    gemm_.pack(out, b.data, b.row_stride, depth, columns / width);
    column = columns / width * width;
  }
  for (; column < columns; column += width) {
    const Target panel = {out + column * depth * size, width, depth,
                          std::min(width, columns - column)};
    // Zeroes the padding, which the loops multiply too.
    if (panel.columns < width) std::memset(panel.data, 0, depth * width * size);
    CopyMatrix(loops_, b.From(0, column, size), panel, size);
  }
}

template <typename BlockOf>
void PanelGemm::MultiplyBlocks(const LeftOperand& left, Target c,
                               std::byte* workspace, const Epilogue& finish,
                               Source source, std::span<const std::byte> after,
                               const BlockOf& block_of) const {
  const int64_t size = gemm_.size;
  std::byte* room = workspace + block_columns_ * block_depth_ * size;
  const Epilogue none{};
  const Matrix* a = std::get_if<Matrix>(&left);
  const bool dense = a != nullptr && (a->column_stride == 1 || depth_ == 1);
  // A small `a` is likely to be in the cache already.
  const int64_t cached = (source.data != nullptr ? 8 : 1) * kBlockBytes;
  const bool streams = dense && c.rows * depth_ * size > cached;
  for (int64_t column = 0; column < c.columns; column += block_columns_) {
    const int64_t columns = std::min(block_columns_, c.columns - column);
    const bool fetches_after = column + columns == c.columns && !after.empty();
    Prefetch next = {workspace};
    int64_t next_bytes = 0;
    if (fetches_after) {
      next.data = after.data();
      next_bytes = std::ssize(after);
    } else if (source.data != nullptr) {
      next.data = source.data + (column + columns) * source.column_bytes;
      next_bytes = columns * source.column_bytes;
    }
    for (int64_t k = 0; k < depth_; k += block_depth_) {
      const int64_t depth = std::min(block_depth_, depth_ - k);
      const PackedBlock block = block_of(k, column, depth, columns);
      const Matrix b = {block.data, gemm_.panel_width, 1};
      // Each step in depth of each tile prefetches an equal share.
      const int64_t steps = DivideUp(c.rows, block.gemm.packed_rows) * depth_ *
                            DivideUp(columns, gemm_.panel_width);
      next.depth_step = std::min(DivideUp(next_bytes, steps), kLineBytes);
      const int64_t most = dense ? c.rows : kBandRows;
      for (int64_t row = 0; row < c.rows; row += most) {
        const Target sums = {c.data + (row * c.stride + column) * size,
                             c.stride, std::min(most, c.rows - row), columns};
        Matrix band = {room, depth, 1};
        if (dense) {
          band = a->From(row, k, size);
        } else if (a != nullptr) {
          CopyMatrix(loops_, a->From(row, k, size),
                     {room, depth, sums.rows, depth}, size);
        } else {
          std::get<Unpack>(left)(row, k, sums.rows, depth, room);
        }
        MultiplyBand(block.gemm, TilesOf(band, b, sums, depth, k > 0),
                     streams && !fetches_after ? nullptr : &next,
                     k + depth == depth_ ? finish : none);
      }
    }
  }
}

void PanelGemm::MultiplyBand(const GemmLoops& gemm, const Tiles& band,
                             Prefetch* next, const Epilogue& finish) {
  const int64_t size = gemm.size;
  const int64_t panel_bytes = band.depth * gemm.panel_width * size;
  if (next != nullptr) next->tile_step = band.depth * next->depth_step;
  ForStrips(band, gemm.packed_rows, size,
            [&](const Tiles& strip, const Series& down) {
              // The whole panels, and a narrower last one. They are cut once,
              // since a copy for each strip would wait for the stores of the
              // strip before.
              std::array<Tiles, 2> parts;
              size_t count = 0;
              ForPanels(strip, gemm.panel_width, panel_bytes, size,
                        [&](const Tiles& tiles, const Series& across) {
                          parts[count] = tiles;
                          parts[count++].series = across;
                        });
              for (int64_t i = 0; i < down.count; ++i) {
                // Each panel fetches one of the next rows.
                const Prefetch rows = {parts[0].a + down.a_step,
                                       strip.a_row_stride * size, size};
                for (Tiles& tiles : std::span(parts).first(count)) {
                  MultiplyTiles(gemm, tiles, next != nullptr ? *next : rows,
                                finish);
                  if (next != nullptr)
                    next->data += tiles.series.count * next->tile_step;
                  Advance(tiles, down, 1);
                }
                if (finish.rest) {
                  finish.rest({strip.c + i * down.c_step, strip.c_stride,
                               strip.rows, strip.columns});
                }
              }
            });
}

// Also adds the addends of `finish`, but does not call `finish.rest`.
void PanelGemm::MultiplyTiles(const GemmLoops& gemm, const Tiles& tiles,
                              const Prefetch& prefetch,
                              const Epilogue& finish) {
  const Target block = {tiles.c, tiles.c_stride, tiles.rows,
                        tiles.series.count * tiles.columns};
  if (gemm.packed != nullptr && tiles.columns == gemm.panel_width) {
    return gemm.packed(tiles, prefetch, finish.AddendsOf(block));
  }
  gemm.outer(tiles);
  finish.Add(block);
}

void PanelGemm::Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                         const Epilogue& finish) const {
  MultiplyBlocks(
      a, c, workspace, finish, Source::Of(b, depth_, gemm_.size), {},
      [&](int64_t k, int64_t column, int64_t depth, int64_t columns) {
        Pack(b.From(k, column, gemm_.size), depth, columns, workspace);
        return PackedBlock{workspace, gemm_};
      });
}

void PanelGemm::Multiply(Matrix a, Panels b, Target c, std::byte* workspace,
                         const Epilogue& finish) const {
  MultiplyBlocks(a, c, workspace, finish, {}, {},
                 [&](int64_t k, int64_t column, int64_t, int64_t) {
                   return PackedBlock{b.data + Offset(k, b.first + column),
                                      gemm_};
                 });
}

void PanelGemm::Multiply(const LeftOperand& a, const RightOperand& b, Target c,
                         std::byte* workspace, const Epilogue& finish,
                         std::span<const std::byte> after) const {
  MultiplyBlocks(
      a, c, workspace, finish, b.source, after,
      [&](int64_t k, int64_t column, int64_t depth, int64_t columns) {
        return PackedBlock{workspace,
                           *b.pack(k, column, depth, columns, workspace)};
      });
}

void PanelGemm::Stream(Matrix a, Panels b, Target c) const {
  const int64_t width = gemm_.panel_width;
  const int64_t size = gemm_.size;
  const auto panel = [&](int64_t k, int64_t column) {
    return b.data + Offset(k, b.first + column);
  };
  // Each strip prefetches a part of the next panel.
  const int64_t step = DivideUp(width * size, DivideUp(c.rows, kTileRows));
  for (int64_t k = 0; k < depth_; k += block_depth_) {
    const int64_t depth = std::min(block_depth_, depth_ - k);
    for (int64_t column = 0; column < c.columns; column += width) {
      const Target sums = {c.data + column * size, c.stride, c.rows,
                           std::min(width, c.columns - column)};
      const Tiles whole = TilesOf(
          a.From(0, k, size), {panel(k, column), width, 1}, sums, depth, k > 0);
      Prefetch prefetch = {column + width < c.columns ? panel(k, column + width)
                           : k + depth < depth_       ? panel(k + depth, 0)
                                                      : whole.b,
                           step * depth, step};
      ForStrips(whole, kTileRows, size, [&](Tiles& tiles, const Series& down) {
        tiles.series = down;
        MultiplyTiles(gemm_, tiles, prefetch, {});
        prefetch.data += down.count * prefetch.tile_step;
      });
    }
  }
}

}  // namespace tp::cpu
