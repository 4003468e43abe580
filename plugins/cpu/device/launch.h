// The threads, memory and loops that one call may use.

#ifndef TENSORPLUG_PLUGINS_CPU_DEVICE_LAUNCH_H_
#define TENSORPLUG_PLUGINS_CPU_DEVICE_LAUNCH_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "plugins/cpu/device/allocator.h"
#include "plugins/cpu/simd/loops.h"
#include "support/thread_pool.h"
#include "tensorplug/plugin.h"

namespace tp::cpu {

// The fewest cheap elements that are worth handing to another thread.
inline constexpr int64_t kGrain = 16384;

// The fewest items that are, if each is as costly as `elements` of those.
constexpr int64_t GrainFor(int64_t elements) {
  return std::max<int64_t>(kGrain / std::max<int64_t>(elements, 1), 1);
}

// The device's resources, as far as one call may use them.
struct Launch {
  // As ThreadPool::RunRanges.
  template <typename Body>
  void For(int64_t count, int64_t grain, const Body& body) const {
    if (threads > 1 && count >= 2 * grain) {
      pool.RunRanges(threads, count, grain, body);
    } else if (count > 0) {
      body(int64_t{0}, count);
    }
  }

  Launch OnOneThread() const { return {loops, allocator, pool, 1}; }

  // The loop to write a result with if it is too large to stay in the caches,
  // or null. That spares reading each line of it first.
  StreamLoop StreamFor(int64_t bytes) const {
    return bytes >= int64_t{16} << 20 ? loops.stream : nullptr;
  }

  // Gives a slot its payload, unless a program has planned one for it. Returns
  // null if it has no elements.
  std::byte* Allocate(TpTensor& slot) const {
    if (slot.payload != nullptr) return DataOf(slot);
    const int64_t count = tp_num_elements(&slot);
    if (count == 0) return nullptr;
    Block* block = allocator.Allocate(count, SizeOf(slot.dtype));
    slot.payload = block;
    return block->data;
  }

  const Loops& loops;
  Allocator& allocator;
  support::ThreadPool& pool;
  int threads;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_DEVICE_LAUNCH_H_
