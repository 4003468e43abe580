// The product of two matrices on one thread, blocked for the caches.

#ifndef PLUGINS_CPU_GEMM_H_
#define PLUGINS_CPU_GEMM_H_

#include <cstddef>
#include <cstdint>
#include <functional>

#include "plugins/cpu/kernel.h"
#include "plugins/cpu/staging.h"

namespace tp::cpu {

// If it is set, gets each block of a result once, while that is in cache.
using Epilogue =
    std::function<void(std::byte* block, int64_t rows, int64_t columns)>;

// The rows of a result, which are dense and `stride` elements apart.
struct Target {
  std::byte* data;
  int64_t stride;
  int64_t rows;
  int64_t columns;
};

// A right operand that was packed beforehand, from column `first` on. It holds
// all the panels of one block of depth, then those of the next.
struct Panels {
  const std::byte* data;
  int64_t columns;  // In all.
  int64_t first;    // The start of a panel.
};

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
  int64_t block_depth() const { return block_depth_; }
  int64_t workspace_bytes() const;

  // c = a b.
  void Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                const Epilogue& finish = {}) const;
  void Multiply(Matrix a, Panels b, Target c, std::byte* workspace,
                const Epilogue& finish) const;
  // The same for a few dense rows, which take less time than `b` takes to come
  // from memory. Each panel is fetched while the one before is in use.
  void Stream(Matrix a, Panels b, Target c) const;

  // Packs at most one block of depth.
  void PackPanels(Matrix b, int64_t depth, int64_t columns,
                  std::byte* out) const;
  // Where a panel starts among those of a matrix with so many `columns`.
  int64_t PanelOffset(int64_t k, int64_t column, int64_t columns) const;

 private:
  void Pack(Matrix from, int64_t rows, int64_t columns, std::byte* out,
            int64_t out_stride) const;
  // `block_of(k, column, strip)` gives the panels for a strip.
  template <typename BlockOf>
  void MultiplyBlocks(Matrix a, Target c, std::byte* workspace,
                      const Epilogue& finish, const BlockOf& block_of) const;
  void MultiplyBlock(Matrix a, int64_t rows, Strip strip, std::byte* band,
                     const Epilogue* finish) const;

  const Loops& loops_;
  ProductLoops product_;
  int64_t size_;
  int64_t depth_;
  int64_t block_depth_;
  int64_t block_columns_;
};

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_GEMM_H_
