// Products of bfloat16, int8 or uint8 matrices with more than a few rows, as
// products of the words of simd/word_loops.h. At most a band of the left
// operand and a block of the right one are copied at a time.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/cpu/gemm/panels.h"
#include "plugins/cpu/kernels/matmul.h"
#include "plugins/cpu/kernels/products.h"
#include "plugins/cpu/simd/word_loops.h"

namespace tp::cpu {
namespace {

// Multiplies matrices of one dtype and shape, on one thread.
class WordGemm {
 public:
  WordGemm(const Loops& loops, DLDataType dtype, Extents whole, Matrix b)
      : loops_(loops),
        words_(*loops.words.Find("matmul", dtype)),
        size_(SizeOf(dtype)),
        depth_(whole.depth),
        length_(DivideUp(depth_ * size_, kWord)),
        stride_(SpreadStride(length_ + 1, kWord)),
        band_(EvenPart(whole.rows, std::clamp(4 * whole.columns, kMinBandRows,
                                              kMaxBandRows))),
        panels_(loops, *words_.fast, length_, whole.columns,
                DepthBytesFor(whole, b)) {}

  // A part copies its rows of `a`, so it should be wide.
  Preference preference() const {
    return {8 * panels_.block_columns(), true,
            RowsOffset() + band_ * stride_ * kWord};
  }

  void Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                const Epilogue& finish) const;

 private:
  static constexpr int64_t kWord = WordLoops::kSize;
  // `b` is packed anew for each band, but a narrow one costs little, and a
  // short band stays in cache.
  static constexpr int64_t kMinBandRows = 32 * kTileRows;
  static constexpr int64_t kMaxBandRows = 86 * kTileRows;

  int64_t DepthBytesFor(Extents whole, Matrix b) const {
    // With few rows, packing is much of the work, and is fastest on wide
    // blocks.
    if (whole.rows <= 16 * kTileRows && b.row_stride != 1) return 64 * kWord;
    // At most 512 floats are added in order, which bounds the rounding error.
    return size_ == 1 ? PanelGemm::kDepthBytes : 512 * size_;
  }
  // Where the rows start in the workspace. The first has a word before it too.
  int64_t RowsOffset() const {
    return panels_.workspace_bytes() + Allocator::kAlignment;
  }
  // Whether the loops can read the rows of `a` where they lie.
  bool ReadsInPlace(Matrix a) const {
    // Rows a multiple of this apart compete for one set of the cache.
    constexpr int64_t kWayBytes = 4096;
    const int64_t row_bytes = a.row_stride * size_;
    return words_.inspect != nullptr && a.column_stride == 1 &&
           depth_ * size_ % kWord == 0 && row_bytes % kWord == 0 &&
           row_bytes % kWayBytes != 0;
  }
  // These two return whether the rows have a tiny number.
  bool InspectRows(Matrix a, int64_t rows) const;
  bool PrepareRows(Matrix a, int64_t rows, std::byte* out) const;

  const Loops& loops_;
  const WordLoops& words_;
  int64_t size_;    // Of a number.
  int64_t depth_;   // In numbers.
  int64_t length_;  // The same in words.
  int64_t stride_;  // Of the prepared rows, in words.
  int64_t band_;
  PanelGemm panels_;
};

bool WordGemm::InspectRows(Matrix a, int64_t rows) const {
  bool tiny = false;
  for (int64_t row = 0; row < rows; ++row) {
    tiny |= words_.inspect(a.From(row, 0, size_).data, depth_);
  }
  return tiny;
}

bool WordGemm::PrepareRows(Matrix a, int64_t rows, std::byte* out) const {
  if (a.column_stride != 1) {
    const Target copy = {out, stride_ * kWord / size_, rows, depth_};
    CopyMatrix(loops_, a, copy, size_);
    a = copy.AsMatrix();
  }
  bool tiny = false;
  for (int64_t row = 0; row < rows; ++row, out += stride_ * kWord) {
    tiny |= words_.prepare(out, a.From(row, 0, size_).data, depth_);
  }
  return tiny;
}

void WordGemm::Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                        const Epilogue& finish) const {
  std::byte* room = workspace + RowsOffset();
  const bool in_place = ReadsInPlace(a);
  const int64_t per_word = kWord / size_;
  for (int64_t row = 0; row < c.rows; row += band_) {
    const Target band = c.Rows(row, std::min(row + band_, c.rows), kWord);
    const Matrix given = a.From(row, 0, size_);
    const bool tiny = in_place ? InspectRows(given, band.rows)
                               : PrepareRows(given, band.rows, room);
    const Matrix rows = in_place
                            ? Matrix{given.data, a.row_stride / per_word, 1}
                            : Matrix{room, stride_, 1};
    // The next band comes from memory while this one is multiplied.
    std::span<const std::byte> next;
    if (a.column_stride == 1 && a.row_stride == depth_) {
      next = {a.From(row + band.rows, 0, size_).data,
              static_cast<size_t>(std::min(band_, c.rows - row - band.rows) *
                                  depth_ * size_)};
    }
    const auto pack = [&](int64_t word, int64_t column, int64_t words,
                          int64_t columns, std::byte* out) {
      const std::byte* from = b.From(word * per_word, column, size_).data;
      const int64_t depth =
          std::min(words * per_word, depth_ - word * per_word);
      const bool tiny_block =
          b.row_stride == 1
              ? words_.pack_columns(out, from, b.column_stride, depth, columns)
              : words_.pack_rows(out, from, b.row_stride, depth, columns);
      if (tiny || tiny_block) return words_.careful;
      return columns <= WordLoops::kNarrowColumns ? words_.narrow : words_.fast;
    };
    panels_.Multiply(rows, {std::cref(pack), Source::Of(b, depth_, size_)},
                     band, workspace, finish, next);
  }
}

}  // namespace

bool MultiplyWords(const Launch& launch, const Products& given,
                   DLDataType dtype) {
  const WordLoops* words = launch.loops.words.Find("matmul", dtype);
  const Matrix first = given.b[0];
  if (words == nullptr || (first.row_stride != 1 && first.column_stride != 1)) {
    return false;
  }
  const WordGemm gemm(launch.loops, dtype, given.each, first);
  const int64_t size = SizeOf(dtype);
  const auto multiply = [&](int64_t i, int64_t row, int64_t column, Target c,
                            std::byte* workspace) {
    gemm.Multiply(given.a[i].From(row, 0, size),
                  given.b[i].From(0, column, size), c, workspace, given.finish);
  };
  ShareParts(launch, given.With(*words->fast), gemm.preference(),
             std::cref(multiply));
  return true;
}

}  // namespace tp::cpu
