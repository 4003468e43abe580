// Arithmetic on complex numbers.

#ifndef PLUGINS_CPU_COMPLEX_LOOPS_H_
#define PLUGINS_CPU_COMPLEX_LOOPS_H_

#include "plugins/cpu/loops.h"

namespace tp::cpu {

inline constexpr DLDataType kComplex64 = {kDLComplex, 64, 1};
inline constexpr DLDataType kComplex128 = {kDLComplex, 128, 1};

void SetComplexLoops(Loops& loops);

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_COMPLEX_LOOPS_H_
