// Moves windows over an input: the one method behind convolution and pooling.
//
// The result is computed in panels of a few channels, one to a lane, and each
// finished panel is transposed into its place. Positions and taps are taken in
// boxes that fit the caches. Only the boxes of taps decide how a sum is
// rounded, and they do not depend on the number of threads.
//
// No library can take its place. oneDNN 3.14 takes over 70 MB. XNNPACK wants
// channels last, has at most two spatial axes, and gives no gradient of the
// weights. docs/performance.md compares the speeds.

#ifndef TENSORPLUG_PLUGINS_CPU_WINDOWS_SWEEP_H_
#define TENSORPLUG_PLUGINS_CPU_WINDOWS_SWEEP_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "plugins/cpu/device/launch.h"
#include "plugins/cpu/gemm/parts.h"
#include "plugins/cpu/simd/window_loops.h"
#include "plugins/cpu/windows/geometry.h"

namespace tp::cpu {

// How the channels of a result, which has `groups` of `per_group`, are dealt
// out to panels. The lanes of a panel are neighbours in a group or, if the loop
// is lanewise, have the same place in neighbouring groups.
struct ChannelPanels {
  struct Lanes {
    int64_t group;    // Of the first lane.
    int64_t channel;  // Likewise.
    int64_t step;     // In channels.
    int64_t count;
  };

  int64_t count() const;
  Lanes operator[](int64_t panel) const;

  WindowLoop loop;
  int64_t size;  // Of an element of the input.
  int64_t groups;
  int64_t per_group;
};

// Elements are aligned, and the result is dense and not empty.
struct Sweep {
  // The size of all the panels of weights, each with a row for every tap.
  int64_t PackedBytes() const;
  void PackWeights(const Launch& launch, std::byte* to) const;

  void Run(const Launch& launch) const;

  ChannelPanels panels;
  // The batch, the input channels of one group, and the spatial axes.
  std::vector<WindowAxis> axes;
  const std::byte* x = nullptr;
  std::byte* out = nullptr;

  // The rest are optional.
  const std::byte* weights = nullptr;
  int64_t filter_bytes = 0;           // Between the weights of two channels.
  const std::byte* packed = nullptr;  // What PackWeights made of them.
  const std::byte* bias = nullptr;
  int64_t bias_bytes = 0;  // Between its elements.
  // Is given each finished block of the result, while that is in cache.
  std::function<void(const Target& block)> finish;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_WINDOWS_SWEEP_H_
