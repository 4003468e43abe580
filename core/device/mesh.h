// What the shape of a mesh, a tree of composite devices, says about types.

#pragma once

#include <cstdint>

#include "core/device/device.h"

namespace tensorplug {

// A level is a depth in that tree, from 0. This stands for all of them.
inline constexpr int64_t kAllLevels = -1;

// The bits of TpTensor.varies that have a meaning on `device`.
uint32_t LevelBits(const Device& device);

// Whether the devices that lie side by side on `level` are laid out alike.
bool IsAligned(const Device& device, int64_t level);

// How many components a collective on `level` spans, or TP_UNKNOWN_DIM if that
// differs from one place in the mesh to another.
int64_t CountMembers(const Device& device, int64_t level);

// Each such component's share of `length`, or TP_UNKNOWN_DIM if they differ.
int64_t PartLength(const Device& device, int64_t level, int64_t length);

}  // namespace tensorplug
