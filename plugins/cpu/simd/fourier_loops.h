// The innermost loops of Fourier transforms. They work in place on a panel: a
// dense, aligned matrix with a signal in each column.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_FOURIER_LOOPS_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_FOURIER_LOOPS_H_

#include <cstddef>
#include <cstdint>
#include <functional>

#include "tensorplug/handles.hpp"

namespace tp::cpu {

// A transform of `n` points. The spectrum of a real signal has n / 2 + 1 rows.
// The signal shares their memory, and starts one row of reals into it.
struct Fourier {
  bool operator==(const Fourier&) const = default;

  int64_t n;
  bool real;
  bool forward;
  double scale;
};

// For float32 or float64. A signal's result does not depend on `lanes`.
struct FourierLoops {
  // Transforms a panel. Threads may share it.
  using Plan = std::function<void(std::byte* panel)>;

  int64_t lanes;  // The columns of a panel.
  Plan (*plan)(const Fourier& transform);
};

// The loops that need no choice of an instruction set: for one signal, and for
// as many as fill 128 bits. Loops::fourier may have wider ones.
const FourierLoops& SingleFourierLoops(DLDataType dtype);
const FourierLoops& NarrowFourierLoops(DLDataType dtype);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_FOURIER_LOOPS_H_
