// Vector loops that the compiler makes from what an op does to one element.

// Compiled once for each instruction set, so the guard toggles.
#if defined(TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MAP_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MAP_INL_H_
#undef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MAP_INL_H_
#else
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_MAP_INL_H_
#endif

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "hwy/highway.h"
#include "plugins/cpu/simd/arithmetic.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace tp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Shorter runs are likely to be in the first-level cache.
inline constexpr int64_t kBeyondCache = 4096;

// The compiler vectorises simple functions as well as we could.
template <auto& F, typename T>
void Map(void* out, const void* const* in, int64_t count) {
  const void* first = in[0];
  const void* second = in[kLastInput<F, T>];
  auto* result = static_cast<decltype(Apply<F, T>(first, second, 0))*>(out);
  // Unrolling doubles the time to compile, so only the busiest dtypes get it.
  constexpr int64_t kBlock = sizeof *result == 1 ? 64 : 32;
  constexpr bool kUnrolled =
      std::is_same_v<T, float> ||
      (std::is_same_v<T, int32_t> && sizeof *result == 1);
  const int64_t whole = kUnrolled ? count & -kBlock : 0;
  // A function from one input to bools, such as isnan, reads faster than
  // prefetches can be issued.
  constexpr bool kPrefetched = sizeof *result > 1 || kLastInput<F, T> > 0;
  for (int64_t block = 0; block < whole; block += kBlock) {
    if (kPrefetched && count >= kBeyondCache) {
      PrefetchNext<kBlock * sizeof(T)>(static_cast<const T*>(first) + block);
      if (kLastInput<F, T> > 0) {
        PrefetchNext<kBlock * sizeof(T)>(static_cast<const T*>(second) + block);
      }
      PrefetchNext<kBlock * sizeof *result>(result + block);
    }
#pragma omp simd
    for (int64_t i = 0; i < kBlock; ++i) {
      result[block + i] = Apply<F, T>(first, second, block + i);
    }
  }
#pragma omp simd
  for (int64_t i = whole; i < count; ++i) {
    result[i] = Apply<F, T>(first, second, i);
  }
}

template <auto& F, typename... T>
void SetMap(Loops& loops, std::string_view name, Types<T...>) {
  (loops.map.Set(name, kDtypeOf<T>, Map<F, T>), ...);
}

// For a function that treats the bits of all integers alike.
template <auto& F, typename... T>
void SetSignless(Loops& loops, std::string_view name, Types<T...> types) {
  SetMap<F>(loops, name, types);
  (loops.map.Set(name, kDtypeOf<std::make_signed_t<T>>, Map<F, T>), ...);
}

}  // namespace tp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
