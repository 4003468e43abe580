// Arithmetic on complex numbers.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_SCALAR_COMPLEX_LOOPS_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_SCALAR_COMPLEX_LOOPS_H_

#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {

void SetComplexLoops(Loops& loops);

// Those to which vector code leaves infinities and NaNs.
extern const MapLoop kMultiplyComplex64;
extern const MapLoop kMultiplyComplex128;
extern const MapLoop kDivideComplex64;

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_SCALAR_COMPLEX_LOOPS_H_
