#include "plugins/cpu/kernels/matmul.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/cpu/gemm/panels.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/kernels/products.h"
#include "plugins/cpu/simd/unpacking_loops.h"

namespace tp::cpu {
namespace {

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
  if (!p.IsDeep()) return false;
  const Extents e = p.each;
  const int64_t count = e.rows * e.columns;
  const int64_t length = RoundUp(
      std::max({Products::kMinDepth / 8, 2 * kGrain / (e.rows + e.columns),
                e.depth / (Products::kMaxSums / count)}),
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
  const auto multiply = [&](int64_t i, int64_t row, int64_t column, Target c,
                            std::byte* room) {
    gemm.Multiply((copies ? copy : p.a[i]).From(row, 0, size),
                  p.b[i].From(0, column, size), c, room, p.finish);
  };
  ShareParts(
      launch, p,
      {gemm.best_columns(), gemm.wants_tall_parts(), gemm.workspace_bytes()},
      std::cref(multiply));
}

// For a `b` that is already packed in `panels`.
void MultiplyPacked(const Launch& launch, const Products& p,
                    const std::byte* panels) {
  constexpr int64_t kMaxStreamedRows = 24 * kTileRows;
  const PanelGemm gemm(launch.loops, p.loops, p.each.depth, p.each.columns);
  const bool streams =
      p.each.rows <= kMaxStreamedRows && p.a[0].column_stride == 1;
  const auto multiply = [&](int64_t i, int64_t row, int64_t column, Target c,
                            std::byte* room) {
    const Matrix a = p.a[i].From(row, 0, p.loops.size);
    const Panels b = {panels, column};
    if (!streams) return gemm.Multiply(a, b, c, room, p.finish);
    gemm.Stream(a, b, c);
    p.finish(c);
  };
  ShareParts(
      launch, p,
      streams ? Preference{p.each.columns}
              : Preference{gemm.block_columns(), false, gemm.workspace_bytes()},
      std::cref(multiply));
}

void Matmul(const Launch& launch, const Product& product, const TpCall& call) {
  TpTensor& slot = *call.results[0];
  const StagedResult result(launch, slot, product.dtype);
  if (result.data() == nullptr) return;
  if (tp_num_elements(call.inputs[0]) == 0) {
    std::memset(DataOf(slot), 0, tp_num_bytes(&slot));
    return;
  }
  ProductCall whole = {call.inputs, ShapeOf(slot), result.data()};
  if (product.dtype == slot.dtype) return product.multiply(launch, whole);

  // Each block of the sums is narrowed while it is in cache.
  const MapLoop cast = launch.loops.Cast(product.dtype, slot.dtype);
  const int64_t size = SizeOf(product.dtype);
  const auto narrow = [&](Target block) {
    if (block.stride == block.columns) {
      block.columns *= std::exchange(block.rows, 1);
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      const int64_t first =
          (block.data - result.data()) / size + row * block.stride;
      const void* sums = result.data() + first * size;
      cast(DataOf(slot) + first * SizeOf(slot.dtype), &sums, block.columns);
    }
  };
  whole.finish.rest = std::cref(narrow);
  product.multiply(launch, whole);
}

}  // namespace

void MultiplyPlain(const Launch& launch, const ProductCall& call) {
  if (MultiplyDots(launch, call)) return;
  const StagedInput left(launch, *call.factors[0]);
  const GemmLoops& loops = *launch.loops.gemm.Find("matmul", left->dtype);
  if (call.packed != nullptr) {
    return MultiplyPacked(launch,
                          Products::Of(loops, *left, *call.factors[1], call),
                          call.packed);
  }
  const StagedInput right(launch, *call.factors[1]);
  MultiplyMatrices(launch, Products::Of(loops, *left, *right, call));
}

Product FindProduct(const KernelQuery& query) {
  const Loops& loops = query.loops;
  const DLDataType dtype = ComputeDtype(query.operands);
  const GemmLoops* gemm = loops.gemm.Find("matmul", dtype);
  if (query.op == "nn.quantized_matmul" && dtype == kFloat32 &&
      loops.quantized4 != nullptr) {
    return {MultiplyQuantized, gemm, dtype, kMaxFactors};
  }
  if (query.op != "matmul" && query.op != "wide_matmul") return {};
  // This serves matmul too: the low bits of a wide sum are the narrow sum.
  if (const IntegerLoops* integers = loops.integers.Find("matmul", dtype)) {
    return {.multiply = MultiplyIntegers,
            .loops = integers->pairs,
            .dtype = kDtypeOf<int32_t>,
            .packing = Product::kTransposed};
  }
  if (gemm == nullptr || dtype != ComputeDtype(query.result)) return {};
  // A packed copy of halves would be float32, and twice as slow to read.
  if (dtype != query.operands) {
    const bool direct = loops.halves.Find("matmul", query.operands) != nullptr;
    return {direct ? MultiplyHalves : MultiplyPlain, gemm, dtype};
  }
  return {.multiply = MultiplyPlain,
          .loops = gemm,
          .dtype = dtype,
          .packing = Product::kPanels};
}

Kernel FindMatmul(const KernelQuery& query) {
  const Product product = FindProduct(query);
  if (product.multiply == nullptr) return nullptr;
  return [product](const Launch& launch, const TpCall& call) {
    Matmul(launch, product, call);
  };
}

}  // namespace tp::cpu
