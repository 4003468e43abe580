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

  // On these, sums or products are exact, so that no error hides in a bound.
  kWhole,  // From -3 to 3, without 0.
  kOnes,   // Their sum outgrows a narrow accumulator.
  kSigns,  // 1 and -1, and a few others: a long product stays in range.

  kNegative,    // Well below zero in input 0, and well above it in the others.
  kTiny,        // So small that an op's `eps` matters.
  kLarge,       // Up to where exponentials overflow.
  kTies,        // A few halves, over and over.
  kClose,       // They differ only in their last bits.
  kAscending,   // Each is a new maximum.
  kDescending,  // Each is a new minimum.
  kMasked,      // Rows, and the starts or ends of rows, are false or -infinity.
  kHidden,      // Likewise, but with a large negative number for -infinity.
  kWide,        // Of many magnitudes.
  kShifted,     // Small, around a large mean.
  kShiftedDown,  // Likewise, around a negative one.
  kPivoted,      // Matrices whose rows must be exchanged.
  kIndefinite,   // Matrices with eigenvalues of both signs.
  kZeroColumn,   // Singular matrices.
  kBadIndex,     // One index is out of range.

  // The next ones are like kSigned, except for one element or two.
  kOneLarge,
  kOneSmall,
  kOneZero,
  kOneNonzero,  // All the others are zero.
  // The rest have special values. Failures on them count against rule 5.3.
  kOneNan,
  kOneGreatest,  // Infinity, or the greatest integer.
  kOneLeast,
  kFewSpecials,  // NaNs and infinities of both signs, among ties and zeros.
  kLowest,       // Near the least finite value.
  kBoundaries,   // At and beside ties of rounding, and limits of narrower
                 // dtypes.
  kSubnormal,    // Subnormals, and numbers that give subnormal results.
  kAnyBits,      // Every pattern of 16 bits, if there are enough elements.
  kAllPairs,     // Every pair of special values.
};

// Samples with more elements are about indexing, and get fewer variations.
inline constexpr int64_t kSmall = 4096;

inline constexpr size_t kNumSpecials = 16;
// The kinds of bad index, among which Source::skip chooses.
inline constexpr size_t kNumBadIndices = 4;

// Where the values of one input come from. One source always gives the same.
struct Source {
  Fill fill;
  size_t input;  // Its place in the call.
  size_t skip;   // The values start this far into their sequence.
  // Makes small matrices positive definite, with their eigenvalues well apart.
  bool raises_diagonal;
};

Array Operand(const Source& source, DLDataType dtype, const Shape& shape);
Array Mask(const Source& source, const Shape& shape);
// Into an axis of length `range`, from either end.
Array Indices(const Source& source, DLDataType dtype, const Shape& shape,
              int64_t range);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_FILL_H_
