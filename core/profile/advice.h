// Which kernels to write, and in which order.

#pragma once

#include <cstdint>
#include <set>
#include <string_view>
#include <vector>

#include "core/profile/totals.h"

namespace tensorplug {

using KernelNames = std::set<std::string_view>;

// One kernel, or a few primitives that save time only together.
struct Advice {
  KernelNames kernels;
  int64_t saving = 0;                   // Once the earlier advice is followed.
  std::vector<const LossTotal*> ended;  // The largest first.
  KernelNames alternative;  // Primitives that would end the same fallback.
};

// For the losses of one device. Each of at most `count` steps saves as much for
// each kernel as any other would. The result points into the losses.
std::vector<Advice> Advise(std::vector<const LossTotal*> losses, size_t count);

}  // namespace tensorplug
