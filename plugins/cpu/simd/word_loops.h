// The innermost loops of products that use the processor's instructions for dot
// products of narrow numbers. Only AVX-512 has them here.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_WORD_LOOPS_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_WORD_LOOPS_H_

#include <cstddef>
#include <cstdint>

#include "plugins/cpu/simd/gemm_loops.h"

namespace tp::cpu {

struct Loops;

// For bfloat16, int8 or uint8. A word is 32 bits of numbers that are neighbours
// in depth: two of bfloat16, or four bytes. One instruction multiplies a word
// by another and adds all the products to a sum of 32 bits, so the loops of
// matmul can take a word for an element.
//
// The instruction for bfloat16 treats subnormal factors and sums as zero. So
// the loops that copy the operands return whether they saw a tiny number: one
// that is small enough to lead to a subnormal. Their strides and depths count
// numbers.
struct WordLoops {
  static constexpr int64_t kSize = 4;
  static constexpr int64_t kNarrowColumns = 16;
  // Makes the panels of a block, and pads its last word and its last vector.
  using Pack = bool (*)(std::byte* out, const std::byte* b, int64_t b_stride,
                        int64_t depth, int64_t columns);

  // These take only panels, and rows that were prepared or inspected. Where no
  // number is tiny, all three give the same bits.
  const GemmLoops* fast;
  const GemmLoops* narrow;   // Faster still, for up to kNarrowColumns columns.
  const GemmLoops* careful;  // Right for tiny numbers too. Null for integers.

  // Copies a row of the left operand, and fills its last word with zeros. For
  // integers it also writes the word before `out`, from which the row's sums
  // start. `out` may be `row`.
  bool (*prepare)(std::byte* out, const std::byte* row, int64_t depth);
  // Only looks for a tiny number, in a row of whole words that the loops are to
  // read where it lies. Null for integers, whose rows must be prepared.
  bool (*inspect)(const std::byte* row, int64_t depth);
  Pack pack_rows;     // If the rows of `b` are dense.
  Pack pack_columns;  // If its columns are.
};

// Adds the loops that are faster on this processor, which must have AVX-512.
void InstallWordGemm(Loops& loops);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_WORD_LOOPS_H_
