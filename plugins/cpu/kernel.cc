#include "plugins/cpu/kernel.h"

namespace tp::cpu {

Kernel FindKernel(const KernelQuery& query) {
  for (const auto find : {FindAttention, FindCopy, FindIndexing, FindMatmul,
                          FindNn, FindReduction, FindScan, FindSearch,
                          FindSorting, FindExtension, FindElementwise}) {
    if (Kernel kernel = find(query)) return kernel;
  }
  return nullptr;
}

}  // namespace tp::cpu
