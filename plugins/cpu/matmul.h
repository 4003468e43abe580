// matmul: broadcasts the batch and shares the products among threads.

#ifndef PLUGINS_CPU_MATMUL_H_
#define PLUGINS_CPU_MATMUL_H_

#include <cstddef>

#include "plugins/cpu/gemm_loops.h"
#include "plugins/cpu/gemm_parts.h"
#include "plugins/cpu/kernel.h"

namespace tp::cpu {

// Writes x1 @ x2, which has `shape`, densely and in the compute dtype. Neither
// operand is empty. With `panels`, x2 is a matrix that was packed there.
void Multiply(const Launch& launch, const GemmLoops& loops, const TpTensor& x1,
              const TpTensor& x2, Ints shape, std::byte* out,
              const std::byte* panels = nullptr, const Epilogue& finish = {});

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_MATMUL_H_
