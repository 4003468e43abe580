// The ways in which the same values can lie in the memory of a strided device.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_LAYOUT_H_
#define TENSORPLUG_TESTS_CONFORMANCE_LAYOUT_H_

#include <array>
#include <cstdint>

#include "tests/conformance/array.h"

namespace tp::conformance {

enum class Layout : uint8_t {
  kDense,
  kOffset,  // Dense, but not at the start of its buffer.
  kSpaced,
  kReversed,
  kTransposed,
  kRepeated,  // Stride 0 on the first axis.
};

inline constexpr std::array kLayouts = {Layout::kDense,      Layout::kOffset,
                                        Layout::kSpaced,     Layout::kReversed,
                                        Layout::kTransposed, Layout::kRepeated};

const char* LayoutName(Layout layout);

// Changes the values where `layout` cannot hold them: with kRepeated, all the
// slices along the first axis must be equal.
Array Fitted(Array array, Layout layout);

// A tensor or a view with the values of a fitted array.
Tensor UploadAs(const Array& array, Layout layout, const Device& device);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_LAYOUT_H_
