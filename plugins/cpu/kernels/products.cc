#include "plugins/cpu/kernels/products.h"

#include <algorithm>
#include <array>

#include "plugins/cpu/device/view.h"

namespace tp::cpu {
namespace {

// The length of the last axis that is longer than 1.
int64_t LastLength(Ints batch) {
  for (size_t axis = batch.size(); axis-- > 0;) {
    if (batch[axis] > 1) return batch[axis];
  }
  return 1;
}

}  // namespace

Products Products::Of(const GemmLoops& loops, const TpTensor& x1, TpTensor x2,
                      const ProductCall& call) {
  const Ints batch = call.shape.first(std::max({x1.rank, x2.rank, 2}) - 2);
  // A vector is a row on the left and a column on the right.
  std::array<int64_t, 2> column_shape = {x2.shape[0], 1};
  const std::array<int64_t, 2> column_strides = {x2.strides[0], 0};
  if (x2.rank == 1) {
    x2.rank = 2;
    x2.shape = column_shape.data();
    x2.strides = column_strides.data();
  }
  Products p = {.loops = loops,
                .a = Matrices(x1, batch),
                .b = Matrices(x2, batch),
                .run = LastLength(batch),
                .each = {x1.rank > 1 ? x1.shape[x1.rank - 2] : 1,
                         x1.shape[x1.rank - 1], x2.shape[x2.rank - 1]},
                .c = call.out,
                .finish = call.finish};
  // A linear layer is one tall product, which packs the weights less often.
  if (p.b.are_one() && p.a.Stack(p.each.rows)) p.each.rows *= p.b.count();
  return p;
}

int64_t ThreadsFor(const Launch& launch, const Products& p) {
  const int64_t cost = std::min(CostOf(p.each), launch.threads * kGrain);
  return std::clamp<int64_t>(cost * p.a.count() / kGrain, 1, launch.threads);
}

int64_t StreamedColumns(Extents e, int64_t shares) {
  // In multiply-adds.
  constexpr int64_t kLeast = 3 * kGrain;
  constexpr int64_t kMost = 64 * kGrain;
  const int64_t cost = e.rows * e.depth;
  const int64_t threads =
      std::clamp<int64_t>(e.columns / DivideUp(kLeast, cost), 1, shares);
  const int64_t pieces =
      RoundUp(DivideUp(e.columns, DivideUp(kMost, cost)), threads);
  // Whole cache lines of the result.
  return RoundUp(DivideUp(e.columns, pieces),
                 Allocator::kAlignment / sizeof(float));
}

void ShareParts(const Launch& launch, const Products& p, Preference best,
                const MultiplyPart& multiply) {
  // With fewer rows packing is much of the work, and is shared out by columns.
  constexpr int64_t kMinRows = 16 * kTileRows;
  const int64_t shares = DivideUp(ThreadsFor(launch, p), p.a.count());
  const int64_t rows = p.each.rows;
  const int64_t columns = p.each.columns;
  const int64_t bands =
      std::clamp<int64_t>(rows / kMinRows, 1, best.tall ? shares : rows);
  const int64_t height = RoundUp(DivideUp(rows, bands), kTileRows);
  const int64_t tall = DivideUp(rows, height);
  const int64_t blocks =
      RoundUp(DivideUp(columns, best.columns), DivideUp(shares, tall));
  const int64_t width = RoundUp(DivideUp(columns, blocks), p.loops.panel_width);
  const int64_t wide = DivideUp(columns, width);

  const auto body = [&](int64_t task, int64_t end) {
    const Scratch workspace(launch.allocator, best.workspace_bytes, 1);
    while (task < end) {
      const int64_t i = task / tall / wide;
      const int64_t column = task / tall % wide * width;
      const int64_t row = task % tall * height;
      const int64_t run = std::min(tall - task % tall, end - task);
      multiply(i, row, column, p.Block(i, row, column, run * height, width),
               workspace.data());
      task += run;
    }
  };
  launch.For(p.a.count() * wide * tall,
             GrainFor(CostOf({height, p.each.depth, width})), body);
}

}  // namespace tp::cpu
