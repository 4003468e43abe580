// The values that an op is tried on.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_FILL_H_
#define TENSORPLUG_TESTS_CONFORMANCE_FILL_H_

#include <cstddef>
#include <cstdint>

#include "tests/conformance/array.h"

namespace tp::conformance {

enum class Fill : uint8_t {
  kSigned,    // Small, of either sign.
  kPositive,  // Small, for ops that refuse others or give NaN.
  kWide,      // Of many magnitudes.
  kShifted,   // Small, around a large mean. Only for real floats.
  // The rest have special values. The next three are like kSigned, except for
  // one element.
  kOneNan,
  kOneGreatest,  // Infinity, or the greatest integer.
  kOneLeast,
  kAllPairs,  // Every pair of special values.
};

// Samples with more elements are about indexing, and get fewer variations.
inline constexpr int64_t kSmall = 4096;

inline constexpr size_t kNumSpecials = 16;

// Where the values of one input come from. One source always gives the same.
struct Source {
  Fill fill;
  size_t input;  // Its place in the call.
  size_t skip;   // The values start this far into their sequence.
  // Makes small matrices positive definite, with their eigenvalues well apart.
  bool raises_diagonal;
};

Array Operand(const Source& source, DLDataType dtype, const Shape& shape);
// From -2 to 1.
Array Indices(const Source& source, const Shape& shape);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_FILL_H_
