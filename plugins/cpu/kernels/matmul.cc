#include "plugins/cpu/kernels/matmul.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/cpu/gemm/panels.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

// Dense results c[i] = a[i] b[i].
struct Products {
  Target Block(int64_t i, int64_t row, int64_t column, int64_t height,
               int64_t width) const {
    return {c + ((i * each.rows + row) * each.columns + column) * loops.size,
            each.columns, std::min(height, each.rows - row),
            std::min(width, each.columns - column)};
  }

  const GemmLoops& loops;
  const Matrices& a;
  const Matrices& b;
  int64_t run;  // This many consecutive operands are evenly spaced.
  Extents each;
  std::byte* c;
  const Epilogue& finish;
};

// The cost of a product, as the elements of a cheap op that take about as long.
int64_t CostOf(Extents e) {
  return (e.rows * e.columns / 8 + (e.rows + e.columns) / 4 + 1) *
         (e.depth + 2);
}

// The threads that have enough to do.
int64_t ThreadsFor(const Launch& launch, const Products& p) {
  const int64_t cost = std::min(CostOf(p.each), launch.threads * kGrain);
  return std::clamp<int64_t>(cost * p.a.count() / kGrain, 1, launch.threads);
}

// The shape of the parts in which a product is best shared among threads.
struct Preference {
  int64_t columns;
  bool tall;
  int64_t workspace_bytes;
};

// Calls multiply(i, row, column, block, workspace) for the parts of each
// result. Threads take ranges of bands, numbered by product, then block of
// columns, then row. Each packs for itself, so none waits for another.
template <typename Multiply>
void ShareParts(const Launch& launch, const Products& p, Preference best,
                const Multiply& multiply) {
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

// Threads take whole products.
void ShareProducts(const Launch& launch, const Products& p, const Gemm& gemm) {
  const auto body = [&](int64_t i, int64_t end) {
    const Scratch workspace(launch.allocator, gemm.workspace_bytes(), 1);
    while (i < end) {
      const Matrix a = p.a[i];
      const Matrix b = p.b[i];
      Series series = {.count = std::min(p.run - i % p.run, end - i)};
      if (series.count > 1) {
        series.a_step = p.a[i + 1].data - a.data;
        series.b_step = p.b[i + 1].data - b.data;
        series.c_step = p.each.rows * p.each.columns * p.loops.size;
      }
      gemm.MultiplyEach(a, b, p.Block(i, 0, 0, p.each.rows, p.each.columns),
                        series, workspace.data(), p.finish);
      i += series.count;
    }
  };
  launch.For(p.a.count(), GrainFor(CostOf(p.each)), body);
}

// Computes one small result of great depth, and returns false for any other.
// Threads share it by depth. The pieces do not depend on the number of threads,
// and are summed pairwise.
bool MultiplyDeep(const Launch& launch, const Products& p) {
  constexpr int64_t kMinDepth = 4096;
  constexpr int64_t kMaxSums = int64_t{1} << 18;  // Of all pieces together.
  const Extents e = p.each;
  const int64_t count = e.rows * e.columns;
  if (e.depth < std::max(kMinDepth, 8 * (e.rows + e.columns)) ||
      16 * count > kMaxSums || p.a.count() > 1) {
    return false;
  }
  const int64_t length =
      RoundUp(std::max({kMinDepth / 8, 2 * kGrain / (e.rows + e.columns),
                        e.depth / (kMaxSums / count)}),
              64);
  const int64_t pieces = e.depth / length;  // The last takes the rest.
  if (pieces < 2) return false;

  const int64_t size = p.loops.size;
  const Scratch sums(launch.allocator, pieces * count, size);
  const auto piece = [&](int64_t i) { return sums.data() + i * count * size; };
  launch.For(pieces, 1, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      const Matrix a = p.a[0].From(0, i * length, size);
      const Matrix b = p.b[0].From(i * length, 0, size);
      const int64_t depth = i + 1 < pieces ? length : e.depth - i * length;
      const Gemm gemm(launch.loops, p.loops, {e.rows, depth, e.columns}, a, b);
      const Scratch workspace(launch.allocator, gemm.workspace_bytes(), 1);
      gemm.Multiply(a, b, {piece(i), e.columns, e.rows, e.columns},
                    workspace.data());
    }
  });
  for (int64_t left = pieces; left > 1; left -= left / 2) {
    p.loops.add(piece(0), 0, {piece(left - left / 2)}, 1, left / 2 * count);
  }
  std::memcpy(p.c, piece(0), count * size);
  p.finish(p.Block(0, 0, 0, e.rows, e.columns));
  return true;
}

// Whether a large product is faster with a copy of `a`: if its rows are not
// dense, or all fall into the same sets of the cache.
bool SuitsCopying(const Gemm& gemm, Extents e, Matrix a, int64_t size) {
  constexpr int64_t kWayBytes = 4096;
  constexpr int64_t kMaxBytes = int64_t{16} << 20;
  const int64_t passes = DivideUp(e.columns, gemm.best_columns());
  if (a.column_stride != 1) return passes > 2;
  return passes > 5 && a.row_stride != 0 &&
         a.row_stride * size % kWayBytes == 0 &&
         e.depth * size >= PanelGemm::kDepthBytes &&
         e.rows <= kMaxBytes / size / e.depth;
}

void MultiplyMatrices(const Launch& launch, const Products& p) {
  if (MultiplyDeep(launch, p)) return;
  const auto [rows, depth, columns] = p.each;
  const int64_t size = p.loops.size;
  const Matrix first = p.a[0];
  const Gemm gemm(launch.loops, p.loops, p.each, first, p.b[0]);
  const bool copies =
      p.a.count() == 1 && SuitsCopying(gemm, p.each, first, size);
  const int64_t threads = ThreadsFor(launch, p);
  if (!copies && (threads == 1 || p.a.count() >= 4 * threads)) {
    return ShareProducts(launch, p, gemm);
  }

  const int64_t stride = SpreadStride(depth, size);
  const Scratch dense(launch.allocator, copies ? rows * stride : 0, size);
  if (copies) {
    constexpr int64_t kMinRows = 64;  // The runs that a transposition reads.
    launch.For(rows, RoundUp(GrainFor(depth), kMinRows),
               [&](int64_t row, int64_t end) {
                 std::byte* to = dense.data() + row * stride * size;
                 CopyMatrix(launch.loops, first.From(row, 0, size),
                            {to, stride, end - row, depth}, size);
               });
  }
  const Matrix copy = {dense.data(), stride, 1};
  ShareParts(
      launch, p,
      {gemm.best_columns(), gemm.wants_tall_parts(), gemm.workspace_bytes()},
      [&](int64_t i, int64_t row, int64_t column, Target c, std::byte* room) {
        gemm.Multiply((copies ? copy : p.a[i]).From(row, 0, size),
                      p.b[i].From(0, column, size), c, room, p.finish);
      });
}

// For a `b` that is already packed in `panels`.
void MultiplyPacked(const Launch& launch, const Products& p,
                    const std::byte* panels) {
  constexpr int64_t kMaxStreamedRows = 24 * kTileRows;
  const PanelGemm gemm(launch.loops, p.loops, p.each.depth, p.each.columns);
  const bool streams =
      p.each.rows <= kMaxStreamedRows && p.a[0].column_stride == 1;
  ShareParts(
      launch, p,
      streams ? Preference{p.each.columns}
              : Preference{gemm.block_columns(), false, gemm.workspace_bytes()},
      [&](int64_t i, int64_t row, int64_t column, Target c, std::byte* room) {
        const Matrix a = p.a[i].From(row, 0, p.loops.size);
        const Panels b = {panels, column};
        if (!streams) return gemm.Multiply(a, b, c, room, p.finish);
        gemm.Stream(a, b, c);
        p.finish(c);
      });
}

// The length of the last axis that is longer than 1.
int64_t LastLength(Ints batch) {
  for (size_t axis = batch.size(); axis-- > 0;) {
    if (batch[axis] > 1) return batch[axis];
  }
  return 1;
}

void Matmul(const Launch& launch, const GemmLoops& loops, const TpCall& call) {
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

void Multiply(const Launch& launch, const GemmLoops& loops, const TpTensor& x1,
              const TpTensor& x2, Ints shape, std::byte* out,
              const std::byte* panels, const Epilogue& finish) {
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
  const Products products = {.loops = loops,
                             .a = a,
                             .b = b,
                             .run = LastLength(batch),
                             .each = {rows, depth, right.shape[right.rank - 1]},
                             .c = out,
                             .finish = finish};
  if (panels != nullptr) return MultiplyPacked(launch, products, panels);
  MultiplyMatrices(launch, products);
}

Kernel FindMatmul(const KernelQuery& query) {
  const GemmLoops* loops =
      query.loops.gemm.Find(query.op, ComputeDtype(query.operands));
  if (loops == nullptr) return nullptr;
  return [loops](const Launch& launch, const TpCall& call) {
    Matmul(launch, *loops, call);
  };
}

}  // namespace tp::cpu
