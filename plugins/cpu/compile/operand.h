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

// In place of the index of a buffer, a node or a step.
inline constexpr int32_t kNone = -1;

int64_t CountOf(Ints shape);

// Some of a buffer's elements, arranged as a tensor.
struct Operand {
  // All of a buffer, in row-major order.
  static Operand Dense(int32_t buffer, DLDataType dtype, Ints shape);

  bool operator==(const Operand&) const = default;
  bool is_absent() const { return buffer == kNone; }
  int64_t count() const { return CountOf(shape); }

  // The elements, if the first of them is at `data`.
  View At(std::byte* data) const;

  // If it goes through the `total` elements of its buffer in order, how many
  // times in a row it takes each. Otherwise 0.
  int64_t Repeats(int64_t total) const;

  Operand Broadcast(Ints to) const;
  Operand Permuted(Ints axes) const;
  Operand Sliced(Ints start, Ints step, Ints to) const;
  // Nothing if that takes a copy.
  std::optional<Operand> Reshaped(Ints to) const;

  int32_t buffer = kNone;
  DLDataType dtype{};
  int64_t offset = 0;  // In elements, as the strides are.
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_OPERAND_H_
