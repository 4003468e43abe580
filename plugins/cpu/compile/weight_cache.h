// The packed forms of the matrices in one block of memory.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_WEIGHT_CACHE_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_WEIGHT_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "plugins/cpu/compile/operand.h"
#include "plugins/cpu/device/allocator.h"

namespace tp::cpu {

// The data of Panels, or what PackFilters makes.
using Packed = std::shared_ptr<std::byte>;

// A matrix's first byte, dtype, shape and strides. The filters of a convolution
// count as a matrix too, and have their groups as a further first axis.
using MatrixKey = std::vector<int64_t>;
// `offset` is that of the tensor of which `matrix` is a part.
MatrixKey KeyOf(const Operand& matrix, int64_t offset);

// Locks the cache that belongs to a tensor's memory, for the life of this
// object. What the cache holds is valid for one TpRuntime.stamp, and is dropped
// when the memory is written to or freed. Each `matrix` below is a part of the
// tensor.
//
// It finds and keeps nothing if another library may write to the memory, or
// while another thread has the lock.
class WeightCache {
 public:
  explicit WeightCache(const TpTensor& tensor);

  // Null if the matrix is not packed.
  Packed Find(const Operand& matrix);
  // Lets others find `packed`, for as long as the caller keeps it.
  void Share(const Operand& matrix, const Packed& packed);
  // As Find, but calls `pack` and keeps its result once the matrix seems
  // constant: when one program reads it twice in a row, or at the third read. A
  // weight that is being trained is never packed: between two writes, one or
  // two programs see it once each.
  Packed See(const Operand& matrix, const void* program,
             const std::function<Packed()>& pack);

 private:
  struct Entry;
  struct Contents;

  Entry* EntryOf(const Operand& matrix);

  const TpTensor& tensor_;
  DerivedLock lock_;
  Contents* contents_ = nullptr;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_WEIGHT_CACHE_H_
