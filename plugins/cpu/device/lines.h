// For kernels that work along one axis, such as sorts and running totals.

#ifndef TENSORPLUG_PLUGINS_CPU_DEVICE_LINES_H_
#define TENSORPLUG_PLUGINS_CPU_DEVICE_LINES_H_

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "plugins/cpu/device/allocator.h"
#include "plugins/cpu/device/view.h"

namespace tp::cpu {

// A tensor as one line of elements along `axis` for each index of the others.
struct Lines {
  // The shape and strides of `tensor`, over other memory with elements of
  // `size` bytes.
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

  View Line(int64_t i) const {
    View line(starts.Address(i), starts.size());
    line.Append(length, stride);
    return line;
  }

  // These two copy `count` lines, from line `first` on, to and from the columns
  // of a panel, whose rows are `pitch` bytes apart. The second needs lines that
  // are dense or side by side, as those of a result are.
  void ToPanel(const Loops& loops, int64_t first, int64_t count,
               std::byte* panel, int64_t pitch) const;
  void FromPanel(const Loops& loops, int64_t first, int64_t count,
                 const std::byte* panel, int64_t pitch) const;

  // Whether to work on many lines at once rather than one at a time: they are
  // short, or lie side by side.
  bool prefers_batches() const {
    return starts.count() >= 16 &&
           (length < 8 || (starts.last().length >= 4 &&
                           std::abs(starts.last().stride) <
                               std::abs(stride) * starts.size()));
  }

  View starts;
  int64_t length;
  int64_t stride;  // In elements.
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_DEVICE_LINES_H_
