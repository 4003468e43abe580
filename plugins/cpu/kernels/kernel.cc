#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

Kernel FindKernel(const KernelQuery& query) {
  if (query.op.starts_with("fft.")) return FindFft(query);
  if (query.op.starts_with("linalg.")) return FindLinalg(query);
  for (const auto find :
       {FindAttention, FindCopy, FindIndexing, FindMatmul, FindNn,
        FindReduction, FindScan, FindSearch, FindSorting, FindElementwise}) {
    if (Kernel kernel = find(query)) return kernel;
  }
  return nullptr;
}

}  // namespace tp::cpu
