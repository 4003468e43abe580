// Products of float16 or bfloat16 matrices, summed in float32. A large right
// operand is never widened whole: a product with few rows widens it in
// registers, and any other a block at a time.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/cpu/gemm/panels.h"
#include "plugins/cpu/kernels/matmul.h"
#include "plugins/cpu/kernels/products.h"
#include "plugins/cpu/simd/unpacking_loops.h"

namespace tp::cpu {
namespace {

constexpr int64_t kHalfSize = 2;
constexpr int64_t kSumSize = sizeof(float);

// A product as some rows times a large matrix. If the large one is the left
// operand, this describes the transpose of the product.
struct ThinProduct {
  ThinProduct(const Products& p, int64_t i, bool swapped)
      : a(swapped ? p.b[i].Transposed() : p.a[i]),
        b(swapped ? p.a[i].Transposed() : p.b[i]),
        rows(swapped ? p.each.columns : p.each.rows),
        columns(swapped ? p.each.rows : p.each.columns) {}

  Matrix a;
  Matrix b;
  int64_t rows;
  int64_t columns;
};

class HalfProducts {
 public:
  HalfProducts(const Launch& launch, const ProductCall& call)
      : launch_(launch),
        call_(call),
        dtype_(call.factors[0]->dtype),
        halves_(*launch.loops.halves.Find("matmul", dtype_)),
        p_(Products::Of(*launch.loops.gemm.Find("matmul", kFloat32),
                        *call.factors[0], *call.factors[1], call)) {}

  // Returns false, having written nothing, if it is better to widen both
  // operands first.
  bool Multiply() const;

 private:
  // Null if it is better to pack the large operand.
  GemmLoops::Loop ThinLoop(bool swapped) const;
  void MultiplyThin(GemmLoops::Loop loop, bool swapped) const;
  void MultiplyByPanels() const;
  void MakePanels(Matrix b, int64_t depth, int64_t columns,
                  std::byte* out) const;

  const Launch& launch_;
  const ProductCall& call_;
  DLDataType dtype_;
  const HalfLoops& halves_;
  Products p_;
};

bool HalfProducts::Multiply() const {
  // Smaller operands are widened into the first-level cache.
  constexpr int64_t kMinElements = 4096;
  const auto [rows, depth, columns] = p_.each;
  const int64_t wide = std::max(rows, columns);
  // Fewer columns than these would leave threads nothing to share.
  constexpr int64_t kMinDeepColumns = 64;
  const bool deep = p_.IsDeep();
  if (wide < HalfLoops::kMinLength || wide * depth < kMinElements ||
      (deep && wide < kMinDeepColumns)) {
    return false;
  }
  const bool swapped = rows > columns;
  if (const GemmLoops::Loop loop = ThinLoop(swapped)) {
    MultiplyThin(loop, swapped);
    return true;
  }
  if (columns < HalfLoops::kMinLength || deep) return false;
  if (MultiplyWords(launch_, p_, dtype_)) return true;
  if (columns * depth < kMinElements) return false;
  MultiplyByPanels();
  return true;
}

GemmLoops::Loop HalfProducts::ThinLoop(bool swapped) const {
  const ThinProduct thin(p_, 0, swapped);
  const bool has_words = launch_.loops.words.Find("matmul", dtype_) != nullptr;
  // Dot products end with a sum across the lanes, which a short one cannot
  // repay.
  const int64_t most_dots =
      std::min<int64_t>(has_words ? 8 : 24, p_.each.depth / 16);
  if (thin.b.row_stride == 1 && thin.rows <= most_dots) return halves_.dots;
  const int64_t most_swept = swapped ? 1 : 4;
  return thin.b.column_stride == 1 && thin.rows <= most_swept ? halves_.sweep
                                                              : nullptr;
}

void HalfProducts::MultiplyThin(GemmLoops::Loop loop, bool swapped) const {
  const int64_t depth = p_.each.depth;
  const ThinProduct first(p_, 0, swapped);
  const int64_t rows = first.rows;
  // Threads share units of columns. A sweep is fastest on the longest rows.
  const int64_t shares = DivideUp(launch_.threads, p_.a.count());
  const int64_t unit =
      RoundUp(loop == halves_.sweep
                  ? std::max(GrainFor(depth / 4), first.columns / shares)
                  : StreamedColumns({rows, depth, first.columns}, shares),
              2 * HalfLoops::kMinLength);
  // The last takes the rest, and has at least half a unit.
  const int64_t units = std::max<int64_t>((first.columns + unit / 2) / unit, 1);
  const MapLoop widen = launch_.loops.Widen(dtype_);
  const int64_t stride = SpreadStride(depth, kSumSize);
  const auto body = [&](int64_t task, int64_t end) {
    SmallScratch<4 * kTileBytes> wide(launch_.allocator,
                                      rows * stride * kSumSize);
    while (task < end) {
      const int64_t i = task / units;
      const int64_t next = std::min(end, (i + 1) * units);
      const int64_t column = task % units * unit;
      const int64_t columns =
          (next % units == 0 ? first.columns : next % units * unit) - column;
      const ThinProduct thin(p_, i, swapped);
      for (int64_t row = 0; row < rows; ++row) {
        View from(const_cast<std::byte*>(thin.a.From(row, 0, kHalfSize).data),
                  kHalfSize);
        from.Append(depth, thin.a.column_stride);
        from.Read(0, depth, wide.data() + row * stride * kSumSize, widen);
      }
      const Target c = swapped ? p_.Block(i, column, 0, columns, rows)
                               : p_.Block(i, 0, column, rows, columns);
      Tiles tiles = TilesOf(
          {wide.data(), stride, 1}, thin.b.From(0, column, kHalfSize),
          {c.data, swapped ? 1 : c.stride, rows, columns}, depth, false);
      if (swapped) tiles.c_column_stride = c.stride;
      RunHalves(launch_, p_.loops, halves_, loop, tiles, c);
      p_.finish(c);
      task = next;
    }
  };
  launch_.For(p_.a.count() * units, 1, body);
}

void HalfProducts::MakePanels(Matrix b, int64_t depth, int64_t columns,
                              std::byte* out) const {
  const int64_t width = p_.loops.panel_width;
  int64_t column = 0;
  if (b.column_stride == 1) {
    halves_.pack(out, b.data, b.row_stride, depth, columns / width);
    column = columns / width * width;
  }
  // The remaining panels are gathered as 16-bit elements, and then widened.
  const Scratch narrow(launch_.allocator, depth * width, kHalfSize);
  for (; column < columns; column += width) {
    const Target panel = {narrow.data(), width, depth,
                          std::min(width, columns - column)};
    if (panel.columns < width) {
      std::fill_n(panel.data, depth * width * kHalfSize, std::byte{0});
    }
    CopyMatrix(launch_.loops, b.From(0, column, kHalfSize), panel, kHalfSize);
    halves_.pack(out + column * depth * kSumSize, panel.data, width, depth, 1);
  }
}

void HalfProducts::MultiplyByPanels() const {
  const StagedInput left(launch_, *call_.factors[0]);
  const Products p = Products::Of(p_.loops, *left, *call_.factors[1], call_);
  const PanelGemm gemm(launch_.loops, p.loops, p.each.depth, p.each.columns);
  const auto multiply = [&](int64_t i, int64_t row, int64_t column, Target c,
                            std::byte* workspace) {
    const Matrix b = p.b[i].From(0, column, kHalfSize);
    const auto pack = [&](int64_t k, int64_t first, int64_t depth,
                          int64_t columns, std::byte* out) {
      MakePanels(b.From(k, first, kHalfSize), depth, columns, out);
      return &p.loops;
    };
    gemm.Multiply(p.a[i].From(row, 0, kSumSize),
                  {std::cref(pack), Source::Of(b, p.each.depth, kHalfSize)}, c,
                  workspace, p.finish);
  };
  ShareParts(launch_, p, {gemm.block_columns(), false, gemm.workspace_bytes()},
             std::cref(multiply));
}

}  // namespace

void RunHalves(const Launch& launch, const GemmLoops& gemm,
               const HalfLoops& halves, GemmLoops::Loop loop, Tiles tiles,
               Target c) {
  // No sum then takes more than about 512 terms in order.
  const int64_t most = loop == halves.dots ? 256 * gemm.panel_width : 4096;
  const int64_t depth = tiles.depth;
  const int64_t pieces = DivideUp(depth, most);
  if (pieces == 1) return loop(tiles);
  const Scratch sums(launch.allocator, c.rows * c.columns, kSumSize);
  for (int64_t i = 0; i < pieces; ++i) {
    tiles.depth = depth / pieces + (i < depth % pieces ? 1 : 0);
    loop(tiles);
    if (i > 0) {
      gemm.add(c.data, c.stride, {sums.data(), c.columns}, c.rows, c.columns);
    }
    tiles.a += tiles.depth * kSumSize;
    tiles.b += tiles.depth * tiles.b_row_stride * kHalfSize;
    tiles.c = sums.data();
    // `sums` is dense. A swapped product has a stride of 1 and fills whole rows
    // of `c`, so its strides suit `sums` as they are.
    if (tiles.c_stride > 1) tiles.c_stride = c.columns;
  }
}

void MultiplyHalves(const Launch& launch, const ProductCall& call) {
  const bool aligned = IsAligned(DataOf(*call.factors[0]), kHalfSize) &&
                       IsAligned(DataOf(*call.factors[1]), kHalfSize);
  if (!aligned || !HalfProducts(launch, call).Multiply()) {
    MultiplyPlain(launch, call);
  }
}

}  // namespace tp::cpu
