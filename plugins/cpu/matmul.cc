#include "plugins/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#include "plugins/cpu/copy.h"
#include "plugins/cpu/gemm.h"
#include "plugins/cpu/kernel.h"
#include "plugins/cpu/staging.h"
#include "plugins/cpu/view.h"

namespace tp::cpu {
namespace {

// The multiply-adds that take about as long as one element of a cheap op.
constexpr int64_t kProductsPerElement = 8;

// Dense results c[i] = a[i] b[i], with no dimension 0.
struct Products {
  const Matrices& a;
  const Matrices& b;
  const std::byte* panels;  // If it is set, only this holds b.
  const Epilogue& finish;
  std::byte* c;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t size;
};

// Handles a vector on either side, if its loops can read both as they lie.
bool MultiplyVectors(const Launch& launch, const ProductLoops& loops,
                     const Products& p) {
  if (p.panels != nullptr || (p.rows > 1 && p.columns > 1)) return false;
  const auto operands = [&](int64_t i) -> std::array<Matrix, 2> {
    if (p.rows == 1) return {p.a[i], p.b[i]};
    return {p.b[i].Transposed(), p.a[i].Transposed()};
  };
  const auto [x, m] = operands(0);
  const bool by_columns = m.row_stride == 1;
  const auto loop = by_columns ? loops.by_columns : loops.by_rows;
  if (loop == nullptr || x.column_stride != 1 ||
      (!by_columns && m.column_stride != 1)) {
    return false;
  }
  const int64_t length = p.rows * p.columns;
  const int64_t grain = std::max<int64_t>(GrainFor(p.depth / 2), 16);
  // Rows are read fastest in long runs.
  const int64_t share = by_columns ? 0 : length / launch.threads;
  launch.For(p.a.count() * length, std::max(grain, share),
             [&](int64_t begin, int64_t end) {
               while (begin < end) {
                 const auto [vector, matrix] = operands(begin / length);
                 const int64_t column = begin % length;
                 const int64_t columns = std::min(length - column, end - begin);
                 loop({.a = vector.data,
                       .b = matrix.From(0, column, p.size).data,
                       .b_stride = by_columns ? matrix.column_stride
                                              : matrix.row_stride,
                       .c = p.c + begin * p.size,
                       .rows = 1,
                       .depth = p.depth,
                       .columns = columns});
                 if (p.finish) p.finish(p.c + begin * p.size, 1, columns);
                 begin += columns;
               }
             });
  return true;
}

// Handles matrices that are narrower than a panel and small, if they have dense
// rows.
bool MultiplySmall(const Launch& launch, const ProductLoops& loops,
                   const Products& p) {
  constexpr int64_t kMaxSide = 32;
  if (p.panels != nullptr || loops.unpacked == nullptr ||
      p.columns >= loops.panel_width || std::max(p.rows, p.depth) > kMaxSide ||
      p.a[0].column_stride != 1 || p.b[0].column_stride != 1) {
    return false;
  }
  const int64_t count = p.rows * p.columns;
  const int64_t cost = kMaxSide + count * p.depth / kProductsPerElement;
  launch.For(p.a.count(), GrainFor(cost), [&](int64_t begin, int64_t end) {
    Strip strip = {.a_stride = p.a[0].row_stride,
                   .b_stride = p.b[0].row_stride,
                   .c_stride = p.columns,
                   .rows = p.rows,
                   .depth = p.depth,
                   .columns = p.columns};
    for (int64_t i = begin; i < end; ++i) {
      strip.a = p.a[i].data;
      strip.b = p.b[i].data;
      strip.c = p.c + i * count * p.size;
      loops.unpacked(strip);
    }
    if (p.finish) {
      p.finish(p.c + begin * count * p.size, (end - begin) * p.rows, p.columns);
    }
  });
  return true;
}

// Handles a few dense rows times packed panels. Each thread streams one share
// of the columns.
bool MultiplyStreaming(const Launch& launch, const ProductLoops& loops,
                       const Products& p) {
  constexpr int64_t kMaxRows = 24 * kStripRows;
  if (p.panels == nullptr || p.a.count() > 1 || p.rows > kMaxRows ||
      p.a[0].column_stride != 1) {
    return false;
  }
  const Gemm gemm(launch.loops, loops, p.size, p.depth, p.columns);
  const int64_t width = loops.panel_width;
  const int64_t panels = DivideUp(p.columns, width);
  const int64_t cost = p.rows * width * p.depth / kProductsPerElement;
  const int64_t shares =
      std::clamp<int64_t>(panels / GrainFor(cost), 1, launch.threads);
  launch.For(shares, 1, [&](int64_t begin, int64_t end) {
    const int64_t first = panels * begin / shares * width;
    const int64_t columns =
        std::min(panels * end / shares * width, p.columns) - first;
    std::byte* c = p.c + first * p.size;
    gemm.Stream(p.a[0], {p.panels, p.columns, first},
                {c, p.columns, p.rows, columns});
    if (p.finish) p.finish(c, p.rows, columns);
  });
  return true;
}

// Handles a few rows times a transposed matrix, as the transpose of b' a'. That
// packs the small operand, and reads the large one where it lies.
bool MultiplySwapped(const Launch& launch, const ProductLoops& loops,
                     const Products& p) {
  // Each band of columns packs `a` anew.
  const int64_t width =
      kStripRows *
      std::clamp<int64_t>(DivideUp(p.columns, launch.threads * kStripRows), 16,
                          64);
  const int64_t padded =
      DivideUp(p.rows, loops.panel_width) * loops.panel_width;
  if (p.panels != nullptr || p.a.count() > 1 || p.b[0].row_stride != 1 ||
      p.rows > 32 || 8 * (padded - p.rows) > padded || p.columns < 8 * p.rows) {
    return false;
  }
  const Gemm gemm(launch.loops, loops, p.size, p.depth, p.rows);
  const int64_t bands = DivideUp(p.columns, width);
  const int64_t cost = width * p.rows * p.depth / kProductsPerElement;
  launch.For(bands, GrainFor(cost), [&](int64_t band, int64_t end) {
    const Scratch workspace(launch.allocator, gemm.workspace_bytes(), 1);
    const Scratch swapped(launch.allocator, width * p.rows, p.size);
    for (; band < end; ++band) {
      const int64_t columns = std::min(width, p.columns - band * width);
      std::byte* c = p.c + band * width * p.size;
      gemm.Multiply(p.b[0].From(0, band * width, p.size).Transposed(),
                    p.a[0].Transposed(),
                    {swapped.data(), p.rows, columns, p.rows},
                    workspace.data());
      Transpose(launch.loops, c, p.columns * p.size, swapped.data(),
                p.rows * p.size, columns, p.rows, p.size);
      if (p.finish) p.finish(c, p.rows, columns);
    }
  });
  return true;
}

// Threads take ranges of strips, numbered by product, then block of columns,
// then row. Each packs for itself, so none waits for another.
void MultiplyMatrices(const Launch& launch, const ProductLoops& loops,
                      const Products& p) {
  // With few rows, packing is most of the work, and is shared out by columns.
  constexpr int64_t kMinRows = 16 * kStripRows;
  const int64_t bands = std::max<int64_t>(p.rows / kMinRows, 1);
  const int64_t band_rows =
      DivideUp(DivideUp(p.rows, bands), kStripRows) * kStripRows;
  const int64_t tall = DivideUp(p.rows, band_rows);
  const int64_t cuts = DivideUp(launch.threads, p.a.count() * tall);
  const Gemm gemm(launch.loops, loops, p.size, p.depth,
                  DivideUp(p.columns, cuts));
  const int64_t width = gemm.block_columns();
  const int64_t wide = DivideUp(p.columns, width);
  const int64_t cost = band_rows * width * p.depth / kProductsPerElement;

  // Rows that are not dense would be copied anew for each block of columns.
  const bool copies = wide > 2 && p.a.count() == 1 && p.a[0].column_stride != 1;
  const Scratch dense(launch.allocator, copies ? p.rows * p.depth : 0, p.size);
  if (copies) {
    View from(const_cast<std::byte*>(p.a[0].data), p.size);
    from.Append(p.rows, p.a[0].row_stride);
    from.Append(p.depth, p.a[0].column_stride);
    Copy(launch, from, dense.data());
  }

  const auto body = [&](int64_t task, int64_t end) {
    const Scratch workspace(launch.allocator, gemm.workspace_bytes(), 1);
    while (task < end) {
      const int64_t i = task / tall / wide;
      const int64_t column = task / tall % wide * width;
      const int64_t row = task % tall * band_rows;
      const int64_t run = std::min(tall - task % tall, end - task);
      const Matrix a = (copies ? Matrix{dense.data(), p.depth, 1} : p.a[i])
                           .From(row, 0, p.size);
      const Target c = {
          p.c + ((i * p.rows + row) * p.columns + column) * p.size, p.columns,
          std::min(run * band_rows, p.rows - row),
          std::min(width, p.columns - column)};
      if (p.panels != nullptr) {
        gemm.Multiply(a, Panels{p.panels, p.columns, column}, c,
                      workspace.data(), p.finish);
      } else {
        gemm.Multiply(a, p.b[i].From(0, column, p.size), c, workspace.data(),
                      p.finish);
      }
      task += run;
    }
  };
  launch.For(p.a.count() * wide * tall, GrainFor(cost), body);
}

void Matmul(const Launch& launch, const ProductLoops& loops,
            const TpCall& call) {
  TpTensor& slot = *call.results[0];
  const StagedResult result(launch, slot);
  if (result.data() == nullptr) return;
  if (tp_num_elements(call.inputs[0]) == 0) {
    std::memset(DataOf(slot), 0, tp_num_bytes(&slot));
    return;
  }
  Multiply(launch, loops, *call.inputs[0], *call.inputs[1], ShapeOf(slot),
           result.data());
  result.Finish();
}

}  // namespace

void Multiply(const Launch& launch, const ProductLoops& loops,
              const TpTensor& x1, const TpTensor& x2, Ints shape,
              std::byte* out, const std::byte* panels, const Epilogue& finish) {
  const StagedInput left(launch, x1);
  std::optional<StagedInput> staged;
  TpTensor right = panels != nullptr ? x2 : *staged.emplace(launch, x2);
  const int64_t depth = x1.shape[x1.rank - 1];

  // A vector is a row on the left and a column on the right.
  std::array<int64_t, 2> column_shape = {depth, 1};
  const std::array<int64_t, 2> column_strides = {right.strides[0], 0};
  if (right.rank == 1) {
    right.rank = 2;
    right.shape = column_shape.data();
    right.strides = column_strides.data();
  }
  const Ints batch = shape.first(std::max({x1.rank, x2.rank, 2}) - 2);
  Matrices a(*left, batch);
  const Matrices b(right, batch);
  int64_t rows = x1.rank > 1 ? x1.shape[x1.rank - 2] : 1;
  // A linear layer is one tall product, which packs the weights less often.
  if (b.are_one() && a.Stack(rows)) rows *= b.count();
  const Products products = {.a = a,
                             .b = b,
                             .panels = panels,
                             .finish = finish,
                             .c = out,
                             .rows = rows,
                             .depth = depth,
                             .columns = right.shape[right.rank - 1],
                             .size = SizeOf(left->dtype)};
  for (const auto special :
       {MultiplyVectors, MultiplySmall, MultiplyStreaming, MultiplySwapped}) {
    if (special(launch, loops, products)) return;
  }
  MultiplyMatrices(launch, loops, products);
}

Kernel FindMatmul(const KernelQuery& query) {
  const ProductLoops loops =
      query.loops.product.Find(query.op, ComputeDtype(query.operands));
  if (loops.packed == nullptr) return nullptr;
  return [loops](const Launch& launch, const TpCall& call) {
    Matmul(launch, loops, call);
  };
}

}  // namespace tp::cpu
