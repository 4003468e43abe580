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

// The least work that is worth handing to another thread, in elements of a
// cheap op such as add.
inline constexpr int64_t kGrain = 16384;

// The same threshold for items that each cost as much as `elements` cheap
// elements.
constexpr int64_t GrainFor(int64_t elements) {
  return std::max<int64_t>(kGrain / std::max<int64_t>(elements, 1), 1);
}

// What a kernel runs with: the device's loops, allocator and pool, and the
// number of threads that this call may use.
struct Launch {
  // Covers [0, count) with calls of `body(begin, end)`: on the pool if there
  // are two grains or more, and otherwise on this thread.
  template <typename Body>
  void For(int64_t count, int64_t grain, const Body& body) const {
    if (threads > 1 && count >= 2 * grain) {
      pool.RunRanges(threads, count, grain, body);
    } else if (count > 0) {
      body(int64_t{0}, count);
    }
  }

  Launch OnOneThread() const { return {loops, allocator, pool, 1}; }

  // The loop that writes past the caches, if a result of `bytes` is too large
  // to stay in them, or else null. Such writes do not read each cache line
  // first.
  StreamLoop StreamFor(int64_t bytes) const {
    return bytes >= int64_t{16} << 20 ? loops.stream : nullptr;
  }

  // Allocates a result, unless a program has planned its memory, and returns
  // its address. That is null if it has no elements.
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
