// The product of two matrices on one thread, by the method that suits their
// shapes and strides:
//
//   small, or a batch of small ones    tiles of sums, read where they lie
//   a few rows or columns, and the     dot products, three by four at a time
//   large operand dense in depth
//   a few rows or columns, otherwise   one sweep through the large operand
//   the rest                           panels of `b`, packed for the cache
//
// This is ours because a product has to run on the device's pool, survive a
// fork, take packed weights and an epilogue, and fit in a small wheel. As
// Debian 12 ships them, OpenBLAS (37 MB) and BLIS (12 MB) have threads of their
// own and neither fuse nor prepack, oneDNN (40 MB) is built on OpenMP, and
// LIBXSMM leaves blocking and packing to its caller. Without VNNI, oneDNN's
// int8 sums also saturate. docs/performance.md compares the speeds.

#ifndef TENSORPLUG_PLUGINS_CPU_GEMM_GEMM_H_
#define TENSORPLUG_PLUGINS_CPU_GEMM_GEMM_H_

#include <cstddef>
#include <cstdint>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/gemm/panels.h"
#include "plugins/cpu/gemm/parts.h"
#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {

// A row stride, in elements, that spreads rows of `columns` over all the sets
// of a cache: an odd number of cache lines. A single column stays dense, since
// Gemm may write it as a row.
int64_t SpreadStride(int64_t columns, int64_t size);

// c += a b, read in place. It suits a small `b`, whose rows must be dense. If
// its column stride is 0, it is one panel wide and repeats.
void AddProduct(const GemmLoops& gemm, Matrix a, Matrix b, Target c,
                int64_t depth);

// Multiplies matrices of given extents and strides. The constructor picks one
// of four methods for the whole product. Threads then share the object, and
// each calls Multiply for some rows and columns, with a workspace of its own of
// workspace_bytes(). Since the method is fixed first, an element of the result
// does not depend on how the product was divided.
//
// It allocates nothing and cannot fail.
class Gemm {
 public:
  // For operands with the strides of `a` and `b`, and a dense result.
  Gemm(const Loops& loops, const GemmLoops& gemm, Extents whole, Matrix a,
       Matrix b);

  // How many columns one pass over `a` computes, which is the best width for a
  // thread's part.
  int64_t best_columns() const;
  // Whether the parts should have as many rows as they can.
  bool wants_tall_parts() const { return plan_.swapped; }
  int64_t workspace_bytes() const { return stage_bytes_ + work_bytes_; }

  // c = a b, for any rows and columns of the whole.
  void Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                const Epilogue& finish = {}) const;
  // Multiplies a series of whole products, whose results are adjacent.
  void MultiplyEach(Matrix a, Matrix b, Target c, Series series,
                    std::byte* workspace, const Epilogue& finish) const;

 private:
  enum class Method {
    kDots,     // A few rows, and a `b` that is dense in depth.
    kSweep,    // A few rows, and a large `b` of dense rows, read once in order.
    kInPlace,  // Operands that the caches hold as they lie.
    kPacked,   // The rest.
  };
  struct Plan {
    Method method;
    bool swapped;  // It computes c' = b' a', where ' transposes.
    // The fields below describe the product after any swap.
    Extents extents;
    int64_t depth_bytes;  // The most in a block. kDots has its own.
    bool copies_a;        // Only kDots may.
  };

  static Plan Choose(const GemmLoops& gemm, Extents whole, Matrix a, Matrix b);
  void MultiplyStaged(Matrix a, Matrix b, Target c, std::byte* workspace,
                      const Epilogue& finish) const;
  // If the plan is swapped, this leaves the transpose of the result at `c`.
  void Compute(Matrix a, Matrix b, Target c, Series batch,
               std::byte* workspace) const;
  void ComputeSweep(Matrix a, Matrix b, Target c, const Series& batch,
                    std::byte* workspace) const;
  void ComputeOuter(Matrix a, Matrix b, Target c, int64_t depth,
                    const Series& batch) const;
  void ComputeDots(Matrix a, Matrix b, Target c, const Series& batch,
                   std::byte* workspace) const;

  const Loops& loops_;
  const GemmLoops& gemm_;
  Extents whole_;
  Plan plan_;
  PanelGemm panels_;
  // Set if the result is staged in the workspace: how much of its long side at
  // a time, and the elements from one staged row to the next.
  int64_t stage_length_ = 0;
  int64_t stage_stride_ = 0;
  int64_t stage_bytes_ = 0;
  int64_t work_bytes_ = 0;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_GEMM_GEMM_H_
