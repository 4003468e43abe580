// What the shape of a mesh says about the types of its tensors.

#pragma once

#include <cstdint>

#include "core/device/device.h"

namespace tensorplug {

// A mesh is a tree of composite devices, and a level is a depth in it, from 0.
inline constexpr int64_t kAllLevels = -1;

// The bits of TpTensor.varies that have a meaning on `device`.
uint32_t LevelBits(const Device& device);

// Whether the devices that lie side by side on `level` are laid out alike.
bool IsAligned(const Device& device, int64_t level);

// How many components a collective on `level` spans, or TP_UNKNOWN_DIM if that
// differs from one place in the mesh to another.
int64_t CountMembers(const Device& device, int64_t level);

// The share of `length` that each of those components gets, or TP_UNKNOWN_DIM
// if the shares differ.
int64_t PartLength(const Device& device, int64_t level, int64_t length);

}  // namespace tensorplug
