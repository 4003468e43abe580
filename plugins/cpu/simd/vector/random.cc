// The vector loop of random floats. Highway compiles this file once for each
// instruction set, by including it again.

#include <cstdint>

#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/split_mix.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/random.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
void DrawFloats(void* out, const void* const* in, int64_t count) {
  const Draw draw = *static_cast<const Draw*>(in[0]);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = draw.At<T>(i);
}

}  // namespace

void InstallRandom(Loops& loops) {
  loops.map.Set("draw", kDtypeOf<float>, DrawFloats<float>);
  loops.map.Set("draw", kDtypeOf<double>, DrawFloats<double>);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
