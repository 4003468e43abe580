// The innermost loops of the products whose right operand is narrower than what
// is multiplied: halves, small integers, and quantised weights. A product with
// many rows unpacks that operand into panels, and one with few unpacks it in
// registers.
//
// Only vector code has them. Without it, halves are widened whole, and the
// runtime decomposes the other products.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_UNPACKING_LOOPS_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_UNPACKING_LOOPS_H_

#include <cstddef>
#include <cstdint>

#include "plugins/cpu/simd/gemm_loops.h"

namespace tp::cpu {

// For a `b` of float16 or bfloat16. The other matrices are float32.
struct HalfLoops {
  // Of the side on which `b` is dense, in `dots` and `sweep`.
  static constexpr int64_t kMinLength = 16;

  // c = a b, of any size, for dense rows in `a`. `dots` takes a `b` that is
  // dense in depth, and `sweep` one with dense rows.
  GemmLoops::Loop dots;
  GemmLoops::Loop sweep;
  // Makes whole panels of dense rows that are `b_stride` apart.
  void (*pack)(std::byte* out, const std::byte* b, int64_t b_stride,
               int64_t depth, int64_t panels);
};

// For int8, uint8 or int16. Each is widened to int16, and two that are
// neighbours in depth make a pair. One instruction multiplies a pair by another
// and adds both products in 32 bits, so the loops of matmul can take a pair for
// an element.
struct IntegerLoops {
  // The rows of `a` end in zeros, up to a multiple of so many pairs.
  static constexpr int64_t kPaddedPairs = 4;
  static constexpr int64_t kMinDotDepth = 32;
  static constexpr int64_t kMinSweepColumns = 16;

  const GemmLoops* pairs;
  void (*widen)(int16_t* out, const std::byte* in, int64_t count);

  // In these three, `depth` and the strides of `b` count integers, not pairs.
  //
  // Makes whole panels of dense rows that are `b_stride` apart.
  void (*pack)(int16_t* out, const std::byte* b, int64_t b_stride,
               int64_t depth, int64_t panels);
  // c = a b, of any size, for dense rows of pairs in `a`. `dots` takes a `b`
  // that is dense in depth, and `sweep` one with dense rows.
  GemmLoops::Loop dots;
  GemmLoops::Loop sweep;
};

// Rows of weights, each of which gives one column of a product.
struct QuantizedRows {
  const std::byte* bytes;  // Dense in each row.
  int64_t stride;
  int64_t count;
  int64_t depth;
  int64_t group;        // The length of each.
  const float* scales;  // Dense, as the offsets are.
  const float* offsets;
};

// What fills `depth` rows of a panel, from weight `first` on. The arrays are
// transposed, so that their rows are as wide as the panel. They start at the
// group and at the byte of that weight.
struct QuantizedPanel {
  const std::byte* scales;
  const std::byte* offsets;
  const std::byte* bytes;
  int64_t first;
  int64_t depth;
  int64_t group;
};

// For weights of one number of bits.
struct QuantizedLoops {
  // `arrange` and `dots` take groups whose length is a multiple of this.
  static constexpr int64_t kMinGroup = 16;
  static constexpr int64_t ArrangedLength(int64_t depth) {
    return depth + depth / 4;
  }

  // Copies a row of activations into the form that `dots` reads. Returns false
  // if one is too large or too small for that form, or not finite.
  bool (*arrange)(float* out, const std::byte* x, int64_t depth, int64_t group);
  // c = x w', for `rows` arranged rows that lie one after another.
  void (*dots)(float* c, int64_t c_stride, const float* x, int64_t rows,
               const QuantizedRows& w);
  void (*expand)(std::byte* panel, const QuantizedPanel& w);
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_UNPACKING_LOOPS_H_
