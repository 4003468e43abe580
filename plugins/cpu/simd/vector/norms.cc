// The vector loops of softmax, the norms and attention's weights. Highway
// compiles this file once for each instruction set, by including it again.

#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/norms.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/attention-inl.h"
#include "plugins/cpu/simd/vector/layer_norm-inl.h"
#include "plugins/cpu/simd/vector/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
void SetForBothPrecisions(Loops& loops) {
  loops.norm.Set(
      "nn", kDtypeOf<T>,
      {.softmax = {Softmaxes<T>::Softmax, Softmaxes<T>::template Panel<false>},
       .log_softmax = {Softmaxes<T>::LogSoftmax,
                       Softmaxes<T>::template Panel<true>},
       .layer_norm = Norms<T>::LayerNorm});
  loops.attention.Set("nn", kDtypeOf<T>, kAttentionLoops<T>);
}

}  // namespace

void InstallNorms(Loops& loops) {
  SetForBothPrecisions<float>(loops);
  SetForBothPrecisions<double>(loops);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS
