// The values of a program as places in buffers. A view op only changes these.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_OPERAND_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_OPERAND_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "plugins/cpu/device/view.h"
#include "tensorplug/handles.hpp"

namespace tp::cpu {

// Stands for no buffer, node or step.
inline constexpr int32_t kNone = -1;

// Some of a buffer's elements, arranged as a tensor.
struct Operand {
  // All of a buffer, in row-major order.
  static Operand Dense(int32_t buffer, DLDataType dtype, Ints shape);

  bool operator==(const Operand&) const = default;
  bool is_absent() const { return buffer == kNone; }
  int64_t count() const { return CountOf(shape); }

  // The elements, if the first of them is at `data`.
  View At(std::byte* data) const;

  // If the operand reads all `total` elements of its buffer in order, returns
  // how many times in a row it reads each. Otherwise returns 0.
  int64_t Repeats(int64_t total) const;

  // Whether both have the same shape, and the same places in their buffers.
  bool HasLayoutOf(const Operand& other) const;

  Operand Broadcast(Ints to) const;
  // With length 1 on each axis that only repeats elements.
  Operand Unbroadcast() const;
  Operand Permuted(Ints axes) const;
  Operand Sliced(Ints start, Ints step, Ints to) const;
  // Empty if strides cannot express the new shape.
  std::optional<Operand> Reshaped(Ints to) const;

  int32_t buffer = kNone;
  DLDataType dtype{};
  int64_t offset = 0;  // In elements, as the strides are.
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_OPERAND_H_
