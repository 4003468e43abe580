// What a kernel is, and how the device finds the one for an op.

#ifndef TENSORPLUG_PLUGINS_CPU_KERNELS_KERNEL_H_
#define TENSORPLUG_PLUGINS_CPU_KERNELS_KERNEL_H_

#include <cstddef>
#include <functional>
#include <string_view>

#include "plugins/cpu/device/allocator.h"
#include "plugins/cpu/device/launch.h"
#include "plugins/cpu/simd/loops.h"
#include "tensorplug/plugin.h"

namespace tp::cpu {

// The payload of input `index` if it was donated and the result fits in it, or
// else null. Make it the result's payload only once nothing can fail.
inline Block* DonatedBlock(const TpCall& call, size_t index) {
  if ((call.donated >> index & 1) == 0) return nullptr;
  const TpTensor& input = *call.inputs[index];
  const TpTensor& result = *call.results[0];
  auto* block = static_cast<Block*>(input.payload);
  const bool fits = block != nullptr && block->imported == nullptr &&
                    input.offset == 0 &&
                    input.dtype.bits == result.dtype.bits &&
                    tp_num_elements(&input) == tp_num_elements(&result);
  if (fits) DropDerived(block);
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

// The same for the ops that fill a tensor with one value. FindKernel leaves
// them out, so that in a program they decompose into a broadcast, which takes
// no memory.
Kernel FindConstant(const KernelQuery& query);

// Throws the error for an index that is out of range.
[[noreturn]] void RefuseIndex(int64_t index, int64_t axis, int64_t length);

// The loops that the kernel of an elementwise op applies in turn, for programs
// to fuse. `widen` and `narrow` may be null.
struct MapStages {
  MapLoop widen;  // Takes each input to float32.
  MapLoop loop;   // Null if the op is no such map, or if it can throw.
  MapLoop narrow;
  DLDataType wide;  // What `loop` gives to `narrow`.
};
MapStages FindMapStages(const KernelQuery& query, const TpAttr* attrs);

// One for each family of ops. They return null for what they do not have.
Kernel FindAlongAxis(const KernelQuery& query);
Kernel FindArgmax(const KernelQuery& query);
Kernel FindAttention(const KernelQuery& query);
Kernel FindConv(const KernelQuery& query);
Kernel FindCopy(const KernelQuery& query);
Kernel FindElementwise(const KernelQuery& query);
Kernel FindFft(const KernelQuery& query);
Kernel FindIndexing(const KernelQuery& query);
Kernel FindLinalg(const KernelQuery& query);
Kernel FindMatmul(const KernelQuery& query);
Kernel FindNonzero(const KernelQuery& query);
Kernel FindNorm(const KernelQuery& query);
Kernel FindPad(const KernelQuery& query);
Kernel FindPool(const KernelQuery& query);
Kernel FindRandom(const KernelQuery& query);
Kernel FindRange(const KernelQuery& query);
Kernel FindReduction(const KernelQuery& query);
Kernel FindScan(const KernelQuery& query);
Kernel FindSearchSorted(const KernelQuery& query);
Kernel FindSorting(const KernelQuery& query);
Kernel FindTriangular(const KernelQuery& query);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_KERNELS_KERNEL_H_
