// Products of a row and a column: dot, and vecdot as a batch of them. Each
// element is read once, so halves are widened in registers.

#include <cstddef>
#include <cstdint>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/matmul.h"
#include "plugins/cpu/kernels/products.h"
#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {

bool MultiplyDots(const Launch& launch, const ProductCall& call) {
  const TpTensor& x1 = *call.factors[0];
  const TpTensor& x2 = *call.factors[1];
  if (call.packed != nullptr || x1.shape[x1.rank - 1] < kMinDotLength ||
      (x2.rank > 1 && x2.shape[x2.rank - 1] > 1)) {
    return false;
  }
  const Loops& loops = launch.loops;
  const DotLoop dot = loops.dot.Find("matmul", x1.dtype);
  const int64_t size = SizeOf(x1.dtype);
  if (dot == nullptr || !IsAligned(DataOf(x1), size) ||
      !IsAligned(DataOf(x2), size)) {
    return false;
  }
  const DLDataType wide = ComputeDtype(x1.dtype);
  const Products p =
      Products::Of(*loops.gemm.Find("matmul", wide), x1, x2, call);
  // A batch of short products is left to Gemm, where they share the final sums
  // across the lanes, unless the operands would have to be widened first.
  constexpr int64_t kLeastInBatch = 128;
  if (wide == x1.dtype && p.a.count() > 1 && p.each.depth < kLeastInBatch) {
    return false;
  }
  if (p.each.rows > 1 || p.a[0].column_stride != 1 || p.b[0].row_stride != 1) {
    return false;
  }

  // Threads share pieces of long rows, which do not depend on their number.
  // The last piece takes the rest.
  const int64_t depth = p.each.depth;
  const int64_t pieces = depth < 2 * kGrain ? 1 : depth / kGrain;
  const int64_t count = p.a.count();
  const int64_t sum_size = p.loops.size;
  if (pieces == 1) {
    launch.For(count, GrainFor(depth), [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        dot(p.c + i * sum_size, p.a[i].data, p.b[i].data, depth);
      }
    });
  } else {
    const Scratch partial(launch.allocator, count * pieces, sum_size);
    launch.For(count * pieces, 1, [&](int64_t task, int64_t end) {
      for (; task < end; ++task) {
        const int64_t i = task / pieces;
        const int64_t first = task % pieces * kGrain;
        dot(partial.data() + task * sum_size, p.a[i].data + first * size,
            p.b[i].data + first * size,
            (task + 1) % pieces == 0 ? depth - first : kGrain);
      }
    });
    const FoldLoop add = loops.fold.Find("add", wide);
    for (int64_t i = 0; i < count; ++i) {
      add(p.c + i * sum_size, partial.data() + i * pieces * sum_size, pieces);
    }
  }
  p.finish({p.c, 1, count, 1});
  return true;
}

}  // namespace tp::cpu
