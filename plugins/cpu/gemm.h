// The product of two matrices on one thread, blocked for the caches.

#ifndef PLUGINS_CPU_GEMM_H_
#define PLUGINS_CPU_GEMM_H_

#include <cstddef>
#include <cstdint>

#include "plugins/cpu/kernel.h"
#include "plugins/cpu/staging.h"

namespace tp::cpu {

// A block of `b` is packed into panels that stay in the second-level cache,
// and `a` goes past it a strip at a time, from where it lies. An element of the
// result does not depend on how the product is cut into rows and columns.
class Gemm {
 public:
  // For products of this depth, which is not 0, and at most so many columns.
  Gemm(const Loops& loops, const ProductLoops& product, int64_t size,
       int64_t depth, int64_t columns);

  // The columns that are packed at once: the best width for a thread's share.
  int64_t block_columns() const { return block_columns_; }
  int64_t workspace_bytes() const;

  // Writes `rows` dense rows of c, c_stride elements apart.
  void Multiply(Matrix a, Matrix b, std::byte* c, int64_t c_stride,
                int64_t rows, int64_t columns, std::byte* workspace) const;

 private:
  void Pack(Matrix from, int64_t rows, int64_t columns, std::byte* out,
            int64_t out_stride) const;
  void PackPanels(Matrix b, int64_t depth, int64_t columns,
                  std::byte* out) const;
  void MultiplyBlock(Matrix a, int64_t rows, Strip strip,
                     std::byte* band) const;

  const Loops& loops_;
  ProductLoops product_;
  int64_t size_;
  int64_t depth_;
  int64_t block_depth_;
  int64_t block_columns_;
};

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_GEMM_H_
