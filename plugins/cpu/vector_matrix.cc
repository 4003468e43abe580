// The vector loops of matmul. Highway compiles this file once for each
// instruction set, by including it again.

#include "plugins/cpu/loops.h"
#include "plugins/cpu/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/vector_matrix.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/vector_matrix-inl.h"

namespace tp::cpu::HWY_NAMESPACE {

void InstallProducts(Loops& loops) {
  loops.product.Set("matmul", kDtypeOf<float>, Product<float>::Loops());
  loops.product.Set("matmul", kDtypeOf<double>, Product<double>::Loops());
}

}  // namespace tp::cpu::HWY_NAMESPACE

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
