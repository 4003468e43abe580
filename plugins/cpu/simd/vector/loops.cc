// The choice among the instruction sets, and the vector loops that only move
// bits. Highway compiles this file once for each set, by including it again.

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/vector/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/simd/vector/loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET & TP_VECTOR_TARGETS

#include "plugins/cpu/simd/vector/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
void Select(void* out, const void* const* in, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(in[0]);
  const auto* yes = static_cast<const T*>(in[1]);
  const auto* no = static_cast<const T*>(in[2]);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T a = yes[i];
    const T b = no[i];
    static_cast<T*>(out)[i] = condition[i] != 0 ? a : b;
  }
}

// Fills `out` with the first element of its input, which may be misaligned.
template <typename T>
void Spread(void* out, const void* const* in, int64_t count) {
  T element;
  std::memcpy(&element, in[0], sizeof element);
  auto* result = static_cast<T*>(out);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) result[i] = element;
}

template <typename T>
void SetForSize(Loops& loops) {
  loops.map.Set("spread", kDtypeOf<T>, Spread<T>);
  loops.map.Set("where", kDtypeOf<T>, Select<T>);
  loops.transpose[std::countr_zero(sizeof(T))] = Transposition<T>::Run;
}

}  // namespace

// In the other files of this folder.
void InstallCasts(Loops& loops);
void InstallComplex(Loops& loops);
void InstallDots(Loops& loops);
void InstallElementwise(Loops& loops);
void InstallFolds(Loops& loops);
void InstallFourier(Loops& loops);
void InstallFunctions(Loops& loops);
void InstallGemm(Loops& loops);
void InstallHalfGemm(Loops& loops);
void InstallIntegerArithmetic(Loops& loops);
void InstallIntegerGemm(Loops& loops);
void InstallNorms(Loops& loops);
void InstallQuantizedGemm(Loops& loops);
void InstallRandom(Loops& loops);
void InstallSorting(Loops& loops);
void InstallWindows(Loops& loops);

void Install(Loops& loops) {
  SetForSize<uint8_t>(loops);
  SetForSize<uint16_t>(loops);
  SetForSize<uint32_t>(loops);
  SetForSize<uint64_t>(loops);
  loops.stream = StreamBytes;
  InstallCasts(loops);
  InstallComplex(loops);
  InstallDots(loops);
  InstallElementwise(loops);
  InstallFolds(loops);
  InstallFourier(loops);
  InstallFunctions(loops);
  InstallGemm(loops);
  InstallHalfGemm(loops);
  InstallIntegerArithmetic(loops);
  InstallIntegerGemm(loops);
  InstallNorms(loops);
  InstallQuantizedGemm(loops);
  InstallRandom(loops);
  InstallSorting(loops);
  InstallWindows(loops);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // HWY_TARGET & TP_VECTOR_TARGETS

#if HWY_ONCE

namespace tp::cpu {

std::vector<InstructionSet> InstructionSets() {
  std::vector<InstructionSet> sets;
  const auto offer = [&](int64_t target, InstructionSet set) {
    if (set.install != nullptr && (hwy::SupportedTargets() & target) != 0) {
      sets.push_back(set);
    }
  };
  offer(HWY_AVX3_DL, {"avx3_dl", HWY_CHOOSE_AVX3_DL(Install)});
  offer(HWY_AVX3, {"avx3", HWY_CHOOSE_AVX3(Install)});
  offer(HWY_AVX2, {"avx2", HWY_CHOOSE_AVX2(Install)});
  offer(HWY_SSE4, {"sse4", HWY_CHOOSE_SSE4(Install)});
  offer(HWY_NEON, {"neon", HWY_CHOOSE_NEON(Install)});
  return sets;
}

}  // namespace tp::cpu

#endif  // HWY_ONCE
