// Prefetching, for loops that go through memory in order.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_PREFETCH_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_PREFETCH_H_

#include <algorithm>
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

// For a loop that prefetches `lead` bytes ahead in each of some streams:
// fetches the first `lead` bytes of each, which the loop would otherwise wait
// for one cache line after another. The streams are `gap` bytes apart.
[[gnu::always_inline]] inline void PrefetchStarts(const void* first,
                                                  int64_t streams, int64_t gap,
                                                  int64_t lead) {
  for (int64_t at = 0; at < std::min(lead, gap); at += 64) {
    for (int64_t i = 0; i < streams; ++i) {
      const auto address = reinterpret_cast<uintptr_t>(first) + i * gap + at;
      __builtin_prefetch(reinterpret_cast<const void*>(address));
    }
  }
}

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_PREFETCH_H_
