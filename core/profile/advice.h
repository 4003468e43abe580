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
  std::vector<const LossTotal*> ended;  // The losses it ends, largest first.
  KernelNames alternative;  // Primitives that would end the same fallback.
};

// Returns at most `count` pieces of advice for the losses of one device. They
// are chosen greedily: each saves the most time per kernel to write. The result
// points into the losses.
std::vector<Advice> Advise(std::vector<const LossTotal*> losses, size_t count);

}  // namespace tensorplug
