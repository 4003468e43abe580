#include "plugins/cpu/kernels/kernel.h"

#include <string>

namespace tp::cpu {

Kernel FindKernel(const KernelQuery& query) {
  if (query.op.starts_with("fft.")) return FindFft(query);
  if (query.op.starts_with("linalg.")) return FindLinalg(query);
  if (query.op.starts_with("random.")) return FindRandom(query);
  // Elementwise ops come last: a cast to the same dtype is left to FindCopy.
  for (const auto find :
       {FindAlongAxis, FindArgmax, FindAttention, FindConv, FindCopy,
        FindIndexing, FindMatmul, FindNonzero, FindNorm, FindPad, FindPool,
        FindRange, FindReduction, FindScan, FindSearchSorted, FindSorting,
        FindTriangular, FindElementwise}) {
    if (Kernel kernel = find(query)) return kernel;
  }
  return nullptr;
}

void RefuseIndex(int64_t index, int64_t axis, int64_t length) {
  throw Error(TP_OUT_OF_RANGE, "index " + std::to_string(index) +
                                   " is out of range for axis " +
                                   std::to_string(axis) + " of length " +
                                   std::to_string(length));
}

}  // namespace tp::cpu
