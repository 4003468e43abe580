// The kernels of the array API's extensions.

#ifndef PLUGINS_CPU_EXTENSIONS_EXTENSIONS_H_
#define PLUGINS_CPU_EXTENSIONS_EXTENSIONS_H_

#include "plugins/cpu/kernel.h"

namespace tp::cpu {

Kernel FindFft(const KernelQuery& query);
Kernel FindLinalg(const KernelQuery& query);

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_EXTENSIONS_EXTENSIONS_H_
