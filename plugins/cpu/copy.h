// Moving elements without looking at them.

#ifndef PLUGINS_CPU_COPY_H_
#define PLUGINS_CPU_COPY_H_

#include <cstddef>
#include <cstdint>

#include "plugins/cpu/kernel.h"
#include "plugins/cpu/view.h"

namespace tp::cpu {

// Whether elements are dense along an axis other than the last, so that Copy
// is much faster than Gather.
bool IsTransposed(const View& view);

// Both sides have the same number of elements, and do not overlap.
void Copy(const Launch& launch, const View& from, const View& to);

inline void Copy(const Launch& launch, const View& from, std::byte* dense) {
  Copy(launch, from, View(dense, from.size(), from.count()));
}

// As a TransposeLoop, for elements of any size.
void Transpose(const Loops& loops, std::byte* out, int64_t out_stride,
               const std::byte* in, int64_t in_stride, int64_t rows,
               int64_t columns, int64_t size);

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_COPY_H_
