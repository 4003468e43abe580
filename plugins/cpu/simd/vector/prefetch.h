// Fetching ahead in vector loops.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_PREFETCH_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_PREFETCH_H_

#include <cstdint>

namespace tp::cpu {

// For a loop that moves on by kBytes at each step: fetches what it will reach
// kDistance bytes later, sooner than the processor would. It cannot fault.
template <int64_t kBytes, int64_t kDistance = 768>
[[gnu::always_inline]] inline void PrefetchNext(const void* position) {
  for (int64_t i = 0; i < kBytes; i += 64) {
    const auto address = reinterpret_cast<uintptr_t>(position) + kDistance + i;
    __builtin_prefetch(reinterpret_cast<const void*>(address));
  }
}

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_VECTOR_PREFETCH_H_
