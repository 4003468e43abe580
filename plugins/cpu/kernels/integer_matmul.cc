// Products of int8, uint8 or int16 matrices, summed in int32. The left operand
// is widened whole, to the pairs of simd/unpacking_loops.h. The right one is
// widened a block at a time, or in registers if there are few rows.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/gemm/panels.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/matmul.h"
#include "plugins/cpu/kernels/products.h"
#include "plugins/cpu/simd/unpacking_loops.h"

namespace tp::cpu {
namespace {

constexpr int64_t kPairSize = 2 * sizeof(int16_t);

// A copy of a tensor, whose last axis has become one of pairs.
class PairedRows {
 public:
  PairedRows(const Launch& launch, const IntegerLoops& loops, const TpTensor& x)
      : depth_(x.shape[x.rank - 1]),
        rows_(tp_num_elements(&x) / depth_),
        stride_(StrideOf(DivideUp(depth_, 2))),
        copy_(launch.allocator, rows_ * stride_, kPairSize),
        block_{.data = copy_.data()},
        tensor_(x) {
    Fill(launch, loops, View(x));
    std::copy_n(x.shape, x.rank, shape_.begin());
    shape_[x.rank - 1] = DivideUp(depth_, 2);
    strides_[x.rank - 1] = 1;
    for (int64_t axis = x.rank - 2, step = stride_; axis >= 0; --axis) {
      strides_[axis] = step;
      step *= shape_[axis];
    }
    tensor_.payload = &block_;
    tensor_.offset = 0;
    tensor_.dtype = kDtypeOf<int32_t>;
    tensor_.shape = shape_.data();
    tensor_.strides = strides_.data();
  }

  const TpTensor& operator*() const { return tensor_; }

 private:
  // Rows that are a power of two apart would compete for a set of the cache.
  static int64_t StrideOf(int64_t pairs) {
    const int64_t padded = RoundUp(pairs, IntegerLoops::kPaddedPairs);
    return padded % 256 == 0 ? padded + 16 : padded;
  }

  void Fill(const Launch& launch, const IntegerLoops& loops, View from) const {
    const bool in_place = from.IsRun(0, depth_);
    const Scratch dense(launch.allocator, in_place ? 0 : from.count(),
                        from.size());
    if (!in_place) {
      Copy(launch, from, dense.data());
      from = View(dense.data(), from.size(), from.count());
    }
    launch.For(rows_, GrainFor(depth_ / 4), [&](int64_t row, int64_t end) {
      for (; row < end; ++row) {
        auto* to = copy_.data<int16_t>() + 2 * row * stride_;
        loops.widen(to, from.Address(row * depth_), depth_);
        std::fill(to + depth_, to + 2 * stride_, 0);
      }
    });
  }

  int64_t depth_;
  int64_t rows_;
  int64_t stride_;  // In pairs.
  Scratch copy_;
  Block block_;
  TpTensor tensor_;
  std::array<int64_t, TP_MAX_RANK> shape_;
  std::array<int64_t, TP_MAX_RANK> strides_;
};

// Makes panels of pairs from integers of `size` bytes. `depth` counts integers.
void PackPairs(const Loops& loops, const IntegerLoops& integers, Matrix b,
               int64_t size, int64_t depth, int64_t columns, std::byte* out) {
  const int64_t width = integers.pairs->panel_width;
  const int64_t pairs = DivideUp(depth, 2);
  int64_t column = 0;
  if (b.column_stride == 1) {
    integers.pack(out, b.data, b.row_stride, depth, columns / width);
    column = columns / width * width;
  }
  // Any other panel is put in order while it is still narrow.
  Tile tile{};
  const int64_t row_bytes = width * 2 * size;
  const int64_t most = 2 * (kTileBytes / row_bytes);
  for (; column < columns; column += width) {
    const int64_t count = std::min(width, columns - column);
    for (int64_t first = 0; first < depth; first += most) {
      const Matrix from = b.From(first, column, size);
      const int64_t length = std::min(most, depth - first);
      int64_t k = 0;
      if (b.row_stride == 1) {
        Transpose(loops, tile.data(), row_bytes, from.data,
                  b.column_stride * size, count, length / 2, 2 * size);
        k = length / 2 * 2;
      }
      for (; k < length; ++k) {
        CopyRun(tile.data() + k / 2 * row_bytes + k % 2 * size, 2 * size,
                from.From(k, 0, size).data, b.column_stride * size, count,
                size);
      }
      integers.widen(
          reinterpret_cast<int16_t*>(out) + 2 * column * pairs + first * width,
          tile.data(), RoundUp(length, 2) * width);
    }
  }
}

// The loop that reads `b` in place, if that beats packing it, or else null.
GemmLoops::Loop InPlaceLoop(const IntegerLoops& loops, Extents e, Matrix b) {
  constexpr int64_t kMaxDotRows = 8;
  constexpr int64_t kMaxSweepRows = 4;
  if (b.row_stride == 1 && e.depth >= IntegerLoops::kMinDotDepth &&
      (e.rows <= kMaxDotRows || e.columns <= kDotColumns)) {
    return loops.dots;
  }
  return b.column_stride == 1 && e.rows <= kMaxSweepRows &&
                 e.columns >= IntegerLoops::kMinSweepColumns
             ? loops.sweep
             : nullptr;
}

}  // namespace

void MultiplyIntegers(const Launch& launch, const ProductCall& call) {
  const TpTensor& x1 = *call.factors[0];
  const TpTensor& x2 = *call.factors[1];
  const IntegerLoops& loops = *launch.loops.integers.Find("matmul", x1.dtype);
  const PairedRows left(launch, loops, x1);
  const StagedInput right(launch, x2);
  const Products p = Products::Of(*loops.pairs, *left, *right, call);
  const int64_t depth = x1.shape[x1.rank - 1];
  const int64_t size = SizeOf(x2.dtype);
  const PanelGemm gemm(launch.loops, p.loops, p.each.depth, p.each.columns);
  const bool in_place = InPlaceLoop(loops, {p.each.rows, depth, p.each.columns},
                                    p.b[0]) != nullptr;

  const auto multiply = [&](int64_t i, int64_t row, int64_t column, Target c,
                            std::byte* workspace) {
    const Matrix a = p.a[i].From(row, 0, kPairSize);
    const Matrix b = p.b[i].From(0, column, size);
    // Sums are exact, so each part may have a method of its own.
    if (const auto loop = InPlaceLoop(loops, {c.rows, depth, c.columns}, b)) {
      loop(TilesOf(a, b, c, depth, false));
      return p.finish(c);
    }
    const auto unpack = [&](int64_t pair, int64_t first, int64_t pairs,
                            int64_t columns, std::byte* panels) {
      PackPairs(launch.loops, loops, b.From(2 * pair, first, size), size,
                std::min(2 * pairs, depth - 2 * pair), columns, panels);
    };
    gemm.Multiply(a, std::cref(unpack), c, workspace, p.finish);
  };
  ShareParts(launch, p,
             {in_place ? p.each.columns : gemm.block_columns(), false,
              gemm.workspace_bytes()},
             std::cref(multiply));
}

}  // namespace tp::cpu
