// Kernels that work along one axis: sorts, searches and running totals.

#ifndef PLUGINS_CPU_LINES_H_
#define PLUGINS_CPU_LINES_H_

#include <cstdint>

#include "plugins/cpu/kernel.h"
#include "plugins/cpu/view.h"

namespace tp::cpu {

// A tensor as one line of elements along `axis` for each index of the others.
struct Lines {
  // `data` stands in for the tensor's own, with elements of `size` bytes.
  Lines(const TpTensor& tensor, int64_t axis, std::byte* data, int64_t size)
      : starts(data, size),
        length(tensor.shape[axis]),
        stride(length > 1 ? tensor.strides[axis] : 0) {
    for (int64_t other = 0; other < tensor.rank; ++other) {
      if (other != axis) starts.AppendAxis(tensor, other);
    }
  }
  Lines(const TpTensor& tensor, int64_t axis)
      : Lines(tensor, axis, DataOf(tensor), SizeOf(tensor.dtype)) {}

  View starts;
  int64_t length;
  int64_t stride;  // In elements.
};

// They return null for what they do not have.
Kernel FindScan(const KernelQuery& query);
Kernel FindSorting(const KernelQuery& query);

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_LINES_H_
