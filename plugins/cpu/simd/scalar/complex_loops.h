// Arithmetic on complex numbers.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_SCALAR_COMPLEX_LOOPS_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_SCALAR_COMPLEX_LOOPS_H_

#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {

void SetComplexLoops(Loops& loops);

// The scalar loops to which vector code leaves unusual operands, for complex64
// and complex128.
struct CarefulLoops {
  MapLoop multiply;
  MapLoop divide;
  MapLoop pow;
};
extern const CarefulLoops kCarefulSingle;
extern const CarefulLoops kCarefulDouble;

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_SCALAR_COMPLEX_LOOPS_H_
