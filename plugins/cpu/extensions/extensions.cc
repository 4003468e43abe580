#include "plugins/cpu/kernel.h"

namespace tp::cpu {

Kernel FindExtension(const KernelQuery&) { return nullptr; }

}  // namespace tp::cpu
