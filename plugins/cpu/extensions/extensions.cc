#include "plugins/cpu/extensions/extensions.h"

namespace tp::cpu {

Kernel FindExtension(const KernelQuery& query) {
  if (query.op.starts_with("fft.")) return FindFft(query);
  if (query.op.starts_with("linalg.")) return FindLinalg(query);
  return nullptr;
}

}  // namespace tp::cpu
