// What kernels run on, and where the device finds them.

#ifndef PLUGINS_CPU_KERNEL_H_
#define PLUGINS_CPU_KERNEL_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

#include "plugins/cpu/allocator.h"
#include "plugins/cpu/loops.h"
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

// The payload of an input if the result may be written over it, or null. Put it
// in the slot only once nothing can fail.
inline Block* DonatedBlock(const TpCall& call, size_t index) {
  if ((call.donated >> index & 1) == 0) return nullptr;
  const TpTensor& input = *call.inputs[index];
  const TpTensor& result = *call.results[0];
  auto* block = static_cast<Block*>(input.payload);
  const bool fits = block != nullptr && block->imported == nullptr &&
                    input.offset == 0 &&
                    input.dtype.bits == result.dtype.bits &&
                    tp_num_elements(&input) == tp_num_elements(&result);
  return fits ? block : nullptr;
}

// An op for one pair of dtypes, with its loops already chosen.
using Kernel = std::function<void(const Launch&, const TpCall&)>;

struct KernelQuery {
  const Loops& loops;
  std::string_view op;
  DLDataType operands;
  DLDataType result;
};

// Null if the device has no such kernel.
Kernel FindKernel(const KernelQuery& query);

// The loops that the kernel of an elementwise op applies in turn, for programs
// to fuse. The first and the last may be null.
struct MapStages {
  MapLoop widen;  // Takes each input to float32.
  MapLoop loop;   // Null if the op is no such map, or if it can throw.
  MapLoop narrow;
  DLDataType wide;  // What `loop` gives to `narrow`.
};
MapStages FindMapStages(const KernelQuery& query, const TpAttr* attrs);

// One for each family of ops. They return null for what they do not have.
Kernel FindAttention(const KernelQuery& query);
Kernel FindCopy(const KernelQuery& query);
Kernel FindElementwise(const KernelQuery& query);
Kernel FindExtension(const KernelQuery& query);
Kernel FindIndexing(const KernelQuery& query);
Kernel FindMatmul(const KernelQuery& query);
Kernel FindNn(const KernelQuery& query);
Kernel FindReduction(const KernelQuery& query);
Kernel FindScan(const KernelQuery& query);
Kernel FindSearch(const KernelQuery& query);
Kernel FindSorting(const KernelQuery& query);

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_KERNEL_H_
