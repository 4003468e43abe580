// The innermost loops of convolution and pooling. They compute a panel: a few
// channels of the result, which lie side by side in the lanes of vectors.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_WINDOW_LOOPS_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_WINDOW_LOOPS_H_

#include <cstddef>
#include <cstdint>
#include <span>

namespace tp::cpu {

// An entry of a table of offsets, in bytes: one into an input, and one into a
// panel.
struct Offsets {
  bool operator==(const Offsets&) const = default;

  int64_t input;
  int64_t panel;
};

// Windows that all take the same taps, a tap being one place in a window. For
// each position and then each tap, in order:
//
//   sums[position.panel] += x[position.input + tap.input] * weights[tap.panel]
//
// Pooling has no weights, and may combine the elements in another way.
struct Windows {
  std::span<const Offsets> positions;
  std::span<const Offsets> taps;  // May be empty.
  const std::byte* x;
  const std::byte* weights;
  std::byte* sums;
  // Whether the sums start here. Those of a convolution start at `bias`.
  bool first;
  const std::byte* bias;
  // For argmax: the index to report for each row of `x`.
  const Offsets* indices;
};

// The most bytes in a row of a panel of weights, or of a bias.
inline constexpr size_t kMaxPanelRowBytes = 128;

// A sum does not depend on which other positions are computed with it.
struct WindowLoop {
  void (*run)(const Windows& windows);
  int64_t width;  // The lanes of a panel.
  // Whether `x` has rows of an element for each lane. Otherwise all the lanes
  // take the same element.
  bool lanewise;
  // Argmax has a row of int64 indices before each row of maxima.
  bool has_indices = false;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_WINDOW_LOOPS_H_
