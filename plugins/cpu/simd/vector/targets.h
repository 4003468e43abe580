// The instruction sets that vector code is compiled for. It comes before any
// header of Highway.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_TARGETS_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_TARGETS_H_

// Each further target would add build time for little speed, and the loops
// need vectors whose size is known when they are compiled. AVX3_DL has the
// integer dot products, and old versions of Highway leave it out.
#define TP_VECTOR_TARGETS \
  (HWY_AVX3_DL | HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON)
#define HWY_DISABLED_TARGETS (~(TP_VECTOR_TARGETS | HWY_EMU128 | HWY_SCALAR))

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_TARGETS_H_
