#include "core/device/mesh.h"

#include <algorithm>

namespace tensorplug {
namespace {

// The value of `measure` if it is the same for every component, or else
// TP_UNKNOWN_DIM.
template <typename Measure>
int64_t Agreed(const Device& device, Measure measure) {
  const int64_t first = measure(device.component(0));
  for (size_t i = 1; i < device.num_components; ++i) {
    if (measure(device.component(i)) != first) return TP_UNKNOWN_DIM;
  }
  return first;
}

bool SameMesh(const Device& a, const Device& b) {
  if (!a.composite() || !b.composite()) return a.composite() == b.composite();
  if (a.num_components != b.num_components) return false;
  for (size_t i = 0; i < a.num_components; ++i) {
    if (!SameMesh(a.component(i), b.component(i))) return false;
  }
  return true;
}

}  // namespace

bool IsAligned(const Device& device, int64_t level) {
  for (size_t i = 0; device.composite() && i < device.num_components; ++i) {
    if (level == 0 ? !SameMesh(device.component(0), device.component(i))
                   : !IsAligned(device.component(i), level - 1)) {
      return false;
    }
  }
  return true;
}

uint32_t LevelBits(const Device& device) {
  if (!device.composite()) return 0;
  uint32_t inner = 0;
  for (size_t i = 0; i < device.num_components; ++i) {
    inner |= LevelBits(device.component(i));
  }
  return inner << 1 | 1;
}

int64_t CountMembers(const Device& device, int64_t level) {
  if (!device.composite()) return 1;
  if (level > 0) {
    return Agreed(device, [&](const Device& component) {
      return CountMembers(component, level - 1);
    });
  }
  const auto total = static_cast<int64_t>(device.total_components);
  if (level == 0) return total;
  int64_t here = 0;
  for (size_t i = 0; i < device.num_components; ++i) {
    here += CountMembers(device.component(i), kAllLevels);
  }
  // Every process has the same layout.
  return here * total / static_cast<int64_t>(device.num_components);
}

int64_t PartLength(const Device& device, int64_t level, int64_t length) {
  if (!device.composite() || length == TP_UNKNOWN_DIM) return length;
  if (level <= 0) {
    const auto total = static_cast<int64_t>(device.total_components);
    if (length % total != 0) return TP_UNKNOWN_DIM;
    length /= total;
    if (level == 0) return length;
  }
  return Agreed(device, [&](const Device& component) {
    return PartLength(component, std::max(level - 1, kAllLevels), length);
  });
}

}  // namespace tensorplug
