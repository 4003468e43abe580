// The product of large matrices on one thread, blocked for the caches.

#ifndef TENSORPLUG_PLUGINS_CPU_GEMM_PANELS_H_
#define TENSORPLUG_PLUGINS_CPU_GEMM_PANELS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <variant>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/gemm/parts.h"
#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {

// A right operand that was packed beforehand, from column `first` on. It holds
// all the panels of one block of depth, then those of the next.
struct Panels {
  const std::byte* data;
  int64_t first;  // The start of a panel.
};

// Makes dense rows of a block of a left operand that must be converted first,
// such as int8.
using Unpack = std::function<void(int64_t row, int64_t column, int64_t rows,
                                  int64_t columns, std::byte* out)>;

using LeftOperand = std::variant<Matrix, Unpack>;

// The memory of a right operand whose columns lie one after another. The next
// block of columns is prefetched from it while one is multiplied.
struct Source {
  // Empty unless the columns of `b` are dense, with no gap between them.
  static Source Of(Matrix b, int64_t depth, int64_t size) {
    if (b.row_stride != 1 || b.column_stride != depth) return {};
    return {b.data, depth * size};
  }

  const std::byte* data = nullptr;
  int64_t column_bytes = 0;
};

// A right operand that must be converted as it is packed, such as float16.
struct RightOperand {
  // Makes the panels of a block, and returns the loops that multiply them.
  std::function<const GemmLoops*(int64_t k, int64_t column, int64_t depth,
                                 int64_t columns, std::byte* out)>
      pack;
  Source source;
};

// Copies a matrix whose elements have `size` bytes.
void CopyMatrix(const Loops& loops, Matrix from, Target to, int64_t size);

// Multiplies large matrices. A panel is a dense copy of GemmLoops::panel_width
// columns of `b`, a block is the panels that fit in the second-level cache, and
// a strip is kTileRows rows of `a`. Each block is packed, and then multiplied
// by every strip, which is read in place.
//
// A constant `b` can be packed once, with Pack, and passed as Panels.
class PanelGemm {
 public:
  // With these sizes, a strip of `a` stays in a 32 KiB first-level cache as a
  // panel goes through it, and a block of `b` fills under half of a 512 KiB
  // second-level one.
  static constexpr int64_t kDepthBytes = 1536;
  static constexpr int64_t kBlockBytes = int64_t{192} << 10;

  // For a `b` of depth x columns, or any of its columns. The depth of a block,
  // which is at most `depth_bytes`, decides how the sums are rounded.
  PanelGemm(const Loops& loops, const GemmLoops& gemm, int64_t depth,
            int64_t columns, int64_t depth_bytes = kDepthBytes);

  int64_t block_depth() const { return block_depth_; }
  int64_t block_columns() const { return block_columns_; }
  int64_t workspace_bytes() const;

  // c = a b.
  void Multiply(Matrix a, Matrix b, Target c, std::byte* workspace,
                const Epilogue& finish) const;
  void Multiply(Matrix a, Panels b, Target c, std::byte* workspace,
                const Epilogue& finish) const;
  // Its last block prefetches `after`, which the caller will read next.
  void Multiply(const LeftOperand& a, const RightOperand& b, Target c,
                std::byte* workspace, const Epilogue& finish,
                std::span<const std::byte> after = {}) const;
  // c = a b for a few dense rows, where the time goes into reading `b` from
  // memory. Each panel is prefetched while the one before is in use.
  void Stream(Matrix a, Panels b, Target c) const;

  // Packs at most one block of depth.
  void Pack(Matrix b, int64_t depth, int64_t columns, std::byte* out) const;
  // The bytes that so many rows and columns take as panels.
  int64_t PackedBytes(int64_t depth, int64_t columns) const;
  // The offset of the panel that holds row `k` and `column`, when all of `b` is
  // packed.
  int64_t Offset(int64_t k, int64_t column) const;

 private:
  // The panels of a block, and the loops that multiply them.
  struct PackedBlock {
    const std::byte* data;
    const GemmLoops& gemm;
  };

  // `block_of(k, column, depth, columns)` gives a PackedBlock.
  template <typename BlockOf>
  void MultiplyBlocks(const LeftOperand& left, Target c, std::byte* workspace,
                      const Epilogue& finish, Source source,
                      std::span<const std::byte> after,
                      const BlockOf& block_of) const;
  // It prefetches from `next`, and moves that on. If `next` is null, it
  // prefetches the next rows of `a`.
  static void MultiplyBand(const GemmLoops& gemm, const Tiles& band,
                           Prefetch* next, const Epilogue& finish);
  static void MultiplyTiles(const GemmLoops& gemm, const Tiles& tiles,
                            const Prefetch& prefetch, const Epilogue& finish);

  const Loops& loops_;
  const GemmLoops& gemm_;
  int64_t depth_;
  int64_t columns_;
  int64_t block_depth_;
  int64_t block_columns_;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_GEMM_PANELS_H_
