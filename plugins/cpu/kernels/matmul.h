// matmul: broadcasts the batch and shares the products among threads.

#ifndef TENSORPLUG_PLUGINS_CPU_KERNELS_MATMUL_H_
#define TENSORPLUG_PLUGINS_CPU_KERNELS_MATMUL_H_

#include <cstddef>

#include "plugins/cpu/gemm/parts.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/gemm_loops.h"

namespace tp::cpu {

// Writes x1 @ x2, which has `shape`, densely and in the compute dtype. Neither
// operand may be empty. If `panels` is set, x2 is a matrix, and is read from
// that packed copy.
void Multiply(const Launch& launch, const GemmLoops& loops, const TpTensor& x1,
              const TpTensor& x2, Ints shape, std::byte* out,
              const std::byte* panels = nullptr, const Epilogue& finish = {});

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_KERNELS_MATMUL_H_
