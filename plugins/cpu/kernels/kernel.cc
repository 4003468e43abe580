#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

Kernel FindKernel(const KernelQuery& query) {
  if (query.op.starts_with("fft.")) return FindFft(query);
  if (query.op.starts_with("linalg.")) return FindLinalg(query);
  if (query.op.starts_with("random.")) return FindRandom(query);
  for (const auto find : {FindAttention, FindConv, FindCopy, FindIndexing,
                          FindMatmul, FindNn, FindPad, FindPool, FindReduction,
                          FindScan, FindSearch, FindSorting, FindElementwise}) {
    if (Kernel kernel = find(query)) return kernel;
  }
  return nullptr;
}

}  // namespace tp::cpu
