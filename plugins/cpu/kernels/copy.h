// Moving elements without looking at them.

#ifndef TENSORPLUG_PLUGINS_CPU_KERNELS_COPY_H_
#define TENSORPLUG_PLUGINS_CPU_KERNELS_COPY_H_

#include <cstddef>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

// Whether the elements are dense along an axis other than the last. Copy is
// then much faster than View::Gather.
bool IsTransposed(const View& view);

// Both sides have the same number of elements, and do not overlap. Cannot fail.
void Copy(const Launch& launch, const View& from, const View& to);

inline void Copy(const Launch& launch, const View& from, std::byte* dense) {
  Copy(launch, from, View(dense, from.size(), from.count()));
}

// Gives a call's result the elements of input 0, by taking over that input's
// memory if it was donated. So nothing after this may fail.
void CopyInput(const Launch& launch, const TpCall& call);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_KERNELS_COPY_H_
