// matmul, wide_matmul and nn.quantized_matmul, for their eager kernels and for
// programs.

#ifndef TENSORPLUG_PLUGINS_CPU_KERNELS_MATMUL_H_
#define TENSORPLUG_PLUGINS_CPU_KERNELS_MATMUL_H_

#include <cstddef>
#include <cstdint>

#include "plugins/cpu/gemm/parts.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/gemm_loops.h"

namespace tp::cpu {

inline constexpr size_t kMaxFactors = 4;
// Up to so many rows, a product of integers is fastest if its second factor is
// dense in depth.
inline constexpr int64_t kMaxIntegerDotRows = 32;
// With more rows, 8-bit integers are fastest in the loops of simd/word_loops.h.
inline constexpr int64_t kMaxRowsWithoutWords = 3;

// One call of a product.
struct ProductCall {
  const TpTensor* const* factors;  // The op's inputs. None is empty.
  Ints shape;                      // Of the result.
  std::byte* out;                  // Dense, in Product::dtype.
  // If set, the second factor is a matrix, and is read from this packed copy.
  const std::byte* packed = nullptr;
  Epilogue finish;
};

// How the device computes one of those ops for a pair of dtypes.
struct Product {
  // The form in which a second factor that does not change may be kept.
  enum Packing { kUnpacked, kPanels, kTransposed };

  void (*multiply)(const Launch& launch, const ProductCall& call) = nullptr;
  const GemmLoops* loops = nullptr;  // For an Epilogue.
  DLDataType dtype{};  // Of the sums, which are then cast to the op's result.
  size_t factors = 2;
  Packing packing = kUnpacked;
};

// Its `multiply` is null if there is none.
Product FindProduct(const KernelQuery& query);

// The functions that FindProduct chooses from. MultiplyPlain first converts
// whole operands of float16 or bfloat16 to float32.
void MultiplyPlain(const Launch& launch, const ProductCall& call);
void MultiplyHalves(const Launch& launch, const ProductCall& call);
void MultiplyIntegers(const Launch& launch, const ProductCall& call);
void MultiplyQuantized(const Launch& launch, const ProductCall& call);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_KERNELS_MATMUL_H_
