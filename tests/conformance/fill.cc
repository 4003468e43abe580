#include "tests/conformance/fill.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

namespace tp::conformance {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// Its exponential overflows in every dtype.
constexpr double kShift = 1024;

// The elements that a Source gives for one shape.
struct Sequence : Source {
  Sequence(const Source& source, const Shape& shape)
      : Source(source),
        count(std::max<size_t>(CountOf(shape), 1)),
        row(shape.empty() ? 1 : std::max<size_t>(shape.back(), 1)) {
    // Places the one or two elements that differ from the rest. One is often
    // the last element, which a kernel misses if its index is too narrow or it
    // has no code for a tail. A single row gets only one, since a second would
    // hide that the first was missed.
    const uint64_t bits = Hash(input, skip + count);
    const size_t anywhere = bits / 2 % count;
    const bool last = count > UINT16_MAX || bits % 2 == 0;
    outliers = {last || row < count ? count - 1 : anywhere,
                last && row == count ? count - 1 : anywhere};
  }

  uint64_t Bits(size_t i) const { return Hash(input, skip + i); }
  // The same for all the inputs of a call.
  uint64_t SharedBits(size_t i) const { return Hash(UINT16_MAX, skip + i); }
  // The index of element i's special value. It changes with each element of the
  // first input and after each cycle in the next, so that every pair occurs.
  size_t Special(size_t i) const {
    static_assert(kNumSpecials == 1 << 4);
    return ((i + skip) >> (4 * (input % 3))) % kNumSpecials;
  }
  bool IsOutlier(size_t i) const {
    return i == outliers[0] || i == outliers[1];
  }
  // True of about eight elements.
  bool IsRare(uint64_t bits) const { return (bits >> 40) * count < 8 << 24; }
  // Whether element i is masked, in a pattern like that of the padding in a
  // batch of tokens.
  bool IsMasked(size_t i) const {
    const uint64_t bits = Bits(i / row);
    const size_t edge = bits / 4 % row;
    const size_t column = i % row;
    // The start of the row, its end, all but its last element, or all of it.
    return std::array{(column < edge), (column > edge), column + 1 < row,
                      count > row}[bits % 4];
  }
  // Rises from 0 to 1 over the elements with kAscending, and otherwise falls.
  double Ramp(size_t i) const {
    const double share = static_cast<double>(i) / static_cast<double>(count);
    return fill == Fill::kAscending ? share : 1 - share;
  }

  size_t count;
  size_t row;
  std::array<size_t, 2> outliers{};
};

// A number at which some dtype or function changes its behaviour.
double Boundary(uint64_t bits) {
  constexpr std::array kWidths = {7, 8, 11, 15, 16, 23, 24, 31, 32, 52, 53, 63};
  const auto some = static_cast<double>(bits / 8 % 64);
  const int width = kWidths[bits / 512 % kWidths.size()];
  switch (bits % 8) {
    case 0:
      return some / 2;
    case 1:
      return std::fmod(some, 3) / 2;
    case 2:
      return some * std::numbers::pi / 2;
    case 3:
      return std::ldexp(1, width);
    case 4:
      return std::ldexp(1, width) + some / 2 - 16;
    case 5:  // Halfway between two bfloat16, float16 or float32.
      return std::ldexp(
          1 + std::ldexp(2 * some + 1, std::array{-8, -11, -24}[width % 3]),
          static_cast<int>(bits / 8192 % 32) - 8);
    case 6:  // The exponential leaves the range of a dtype.
      return std::array{11.0, 44.0, 87.0, 88.5, 103.0, 709.5}[bits / 512 % 6] +
             some / 64;
    default:  // Rounding to float16 or bfloat16 overflows, or nearly.
      return std::array{0x1.ffcp15, 0x1.ffep15, 0x1.fdp127,
                        0x1.ffp127}[bits / 8 % 4];
  }
}

double FloatAt(const Sequence& source, size_t i, const FloatLimits& limits) {
  const uint64_t bits = source.Bits(i);
  const double unit =
      static_cast<double>(static_cast<int64_t>(bits >> 11)) * 0x1p-53;
  const double small = 8 * unit - 4;
  const double sign = 1 - static_cast<int>(bits >> 9 & 2);
  const auto below = [&](int bound) { return static_cast<int>(bits % bound); };
  switch (source.fill) {
    case Fill::kPositive:
      return 0.125 + 2 * unit;
    case Fill::kWhole:
      // Rounding a long sum to 16 bits must not hide one term.
      return limits.epsilon > 0x1p-20 && source.count > kSmall
                 ? sign
                 : sign * (1 + below(3));
    case Fill::kOnes:
      return 1;
    case Fill::kSigns:
      return source.IsRare(bits) ? 2 * sign : sign;
    case Fill::kNegative:
      return source.input == 0 ? small - 16 : small + 8;
    case Fill::kTiny:
      return small / 1024;
    case Fill::kLarge:
      return small * 32;
    case Fill::kTies:
      return sign * below(6) / 2;
    case Fill::kClose:
      return 1 + (below(64) - 32) * limits.epsilon;
    case Fill::kAscending:
    case Fill::kDescending:
      return 256 * source.Ramp(i) - 128;
    case Fill::kMasked:
      return source.IsMasked(i) ? -kInfinity : small;
    case Fill::kHidden:
      return source.IsMasked(i) ? -std::min(limits.greatest, 1e9) : small;
    case Fill::kWide:
      return std::ldexp(small, below(limits.greatest < 1e5 ? 21 : 45) -
                                   (limits.greatest < 1e5 ? 10 : 24));
    case Fill::kShifted:
      return kShift + small;
    case Fill::kShiftedDown:
      return small - kShift;
    case Fill::kOneLarge:
      return source.IsOutlier(i) ? kShift : small;
    case Fill::kOneSmall:
      return source.IsOutlier(i) ? -kShift : small;
    case Fill::kOneZero:
      return source.IsOutlier(i) ? 0 : small + sign * 5;
    case Fill::kOneNonzero:
      return source.IsOutlier(i) ? small / 8 : 0;
    case Fill::kOneNan:
      return source.IsOutlier(i) ? std::copysign(kNan, sign) : small;
    case Fill::kOneGreatest:
      return source.IsOutlier(i) ? kInfinity : small;
    case Fill::kOneLeast:
      return source.IsOutlier(i) ? -kInfinity : small;
    case Fill::kFewSpecials:
      if (!source.IsRare(bits) || below(2) == 0) return sign * below(3);
      return std::copysign(below(3) == 0 ? kInfinity : kNan, sign);
    case Fill::kLowest:
      return -limits.greatest * (0.5 + unit / 4);
    case Fill::kBoundaries: {
      // Half of the time the inputs of a call are equal, or nearly.
      const uint64_t shared = source.SharedBits(i);
      const uint64_t chosen = shared % 2 == 0 ? shared : bits;
      return Boundary(chosen >> 16) * (chosen / 2 % 2 == 0 ? 1 : -1) *
             (1 +
              std::array{0.0, 0.0, -0.5, 1.0}[bits / 4 % 4] * limits.epsilon);
    }
    case Fill::kSubnormal:
      return small * std::array{limits.least_normal / 4, limits.least_normal,
                                std::sqrt(limits.least_normal) / 4,
                                0.25}[below(4)];
    case Fill::kAllPairs:
      return std::array<double, kNumSpecials>{
          kNan,
          kInfinity,
          -kInfinity,
          0.0,
          -0.0,
          1,
          -1,
          0.5,
          -0.5,
          2,
          -2.5,
          3,
          limits.epsilon,
          limits.least_normal,
          limits.greatest,
          -limits.greatest}[source.Special(i)];
    default:
      return small;
  }
}

bool BoolAt(const Sequence& source, size_t i) {
  switch (source.fill) {
    case Fill::kOnes:
      return true;
    case Fill::kNegative:
      return false;
    case Fill::kMasked:
    case Fill::kHidden:
      return !source.IsMasked(i);
    case Fill::kOneNonzero:
    case Fill::kOneLarge:
    case Fill::kOneGreatest:
      return source.IsOutlier(i);
    case Fill::kOneZero:
    case Fill::kOneSmall:
    case Fill::kOneLeast:
      return !source.IsOutlier(i);
    case Fill::kAllPairs:
      return source.Special(i) % 2 != 0;
    default:
      return source.Bits(i) % 2 != 0;
  }
}

// In two's complement, of which the dtype keeps the low bits.
uint64_t IntegerAt(const Sequence& source, size_t i, DLDataType dtype) {
  const uint64_t bits = source.Bits(i);
  const bool is_signed = dtype.code == kDLInt;
  const uint64_t width = dtype.bits;
  const uint64_t top = uint64_t{1} << (width - 1);
  const uint64_t least = is_signed ? top : 0;
  const uint64_t small = bits % 19 + (is_signed ? -9 : 1);
  const uint64_t sign = is_signed ? 1 - (bits >> 9 & 2) : 1;
  switch (source.fill) {
    case Fill::kPositive:
      return bits % 10;
    case Fill::kOnes:
      return 1;
    case Fill::kSigns:
      return sign * (source.IsRare(bits) ? 3 : 1);
    case Fill::kNegative:
      return source.input == 0 ? small - 32 : small + 16;
    case Fill::kTies:
      return sign * (bits % 3);
    case Fill::kClose:
      return least - 1 - bits % 64;
    case Fill::kAscending:
    case Fill::kDescending:
      return static_cast<uint64_t>(source.Ramp(i) *
                                   std::min(static_cast<double>(top - 1), 1e9));
    case Fill::kWide:
      return sign * (bits >> (63 - source.Bits(i + source.count) % width));
    case Fill::kOneLarge:
      return source.IsOutlier(i) ? 100 : small;
    case Fill::kOneSmall:
      return source.IsOutlier(i) ? (is_signed ? -100 : 0) : small;
    case Fill::kOneZero:
      // Their low bytes are zero too.
      return source.IsOutlier(i) ? 0 : uint64_t{1} << bits % width;
    case Fill::kOneNonzero:
      return source.IsOutlier(i) ? top / 2 : 0;
    case Fill::kOneGreatest:
      return source.IsOutlier(i) ? least - 1 : small;
    case Fill::kOneLeast:
      return source.IsOutlier(i) ? least : small;
    case Fill::kLowest:
      return least + bits % 4;
    case Fill::kBoundaries: {
      // A power of two, and half a step of some float at that size.
      const uint64_t shared = source.SharedBits(i);
      const uint64_t power = uint64_t{1} << shared % width;
      const int digits = std::array{8, 11, 24, 53}[shared / 64 % 4];
      return sign *
             (power + (power >> digits) * (shared / 256 % 4) + bits % 3 - 1);
    }
    case Fill::kAnyBits:
      return bits;
    case Fill::kAllPairs:
      return std::array<uint64_t, kNumSpecials>{0,
                                                1,
                                                2,
                                                3,
                                                7,
                                                -uint64_t{1},
                                                -uint64_t{2},
                                                -uint64_t{7},
                                                width - 1,
                                                width,
                                                width + 1,
                                                top / 2 + 1,
                                                top - 2,
                                                top - 1,
                                                top,
                                                top + 1}[source.Special(i)];
    default:
      return small;
  }
}

// Makes the diagonal of each matrix dominant. With kPivoted it does that to the
// antidiagonal instead, and sets the first pivot to zero.
void RaiseDiagonal(Array& wide, Fill fill) {
  if (wide.shape.size() < 2) return;
  const bool pivoted = fill == Fill::kPivoted;
  const size_t columns = wide.shape.back();
  const size_t rows = wide.shape[wide.shape.size() - 2];
  const size_t parts = wide.item_size() / sizeof(double);
  for (size_t i = 0; i < wide.size(); ++i) {
    const size_t row = i / columns % rows;
    const size_t column = i % columns;
    double* element = &wide.doubles()[i * parts];
    if (pivoted && row + column == 0) std::fill_n(element, parts, 0);
    if (column == (pivoted ? rows - 1 - row : row)) {
      const bool negative = fill == Fill::kIndefinite && (rows - row) % 2 == 1;
      *element += (negative ? -16 : 16) * static_cast<double>(row + 1);
    }
    if (fill == Fill::kZeroColumn && column == columns / 2) {
      std::fill_n(element, parts, 0);
    }
  }
}

template <typename At>
Array Integers(DLDataType dtype, const Shape& shape, At at) {
  Array array(dtype, shape);
  const auto store = [&](auto item) {
    uint8_t* bytes = array.bytes.data();
    for (size_t i = 0, count = array.size(); i < count; ++i) {
      item = static_cast<decltype(item)>(at(i));
      std::memcpy(bytes + i * sizeof item, &item, sizeof item);
    }
  };
  if (dtype.bits == 8) store(uint8_t{});
  if (dtype.bits == 16) store(uint16_t{});
  if (dtype.bits == 32) store(uint32_t{});
  if (dtype.bits == 64) store(uint64_t{});
  return array;
}

// Any bit patterns, except that NaNs are quiet. What an op gives for a
// signalling NaN is not specified.
Array AnyFloats(const Sequence& sequence, DLDataType dtype,
                const Shape& shape) {
  const int digits = -std::ilogb(LimitsOf(dtype).epsilon);
  const uint64_t magnitude = (uint64_t{1} << (dtype.bits - 1)) - 1;
  const uint64_t infinity = magnitude >> digits << digits;
  return Integers(dtype, shape, [&](size_t i) {
    // An odd factor permutes the patterns.
    uint64_t bits = (i + sequence.skip) * (40503 + 2 * sequence.input);
    if (dtype.bits > 16) {
      bits = sequence.Bits(i);
      // A long run of ones, through which rounding carries.
      if (i % 8 == 0)
        bits |= magnitude >> (bits / 2 % 2 == 0 ? 0 : dtype.bits - 1 - digits) &
                ~uint64_t{0xf};
    }
    const bool is_nan = (bits & magnitude) > infinity;
    return is_nan ? bits | uint64_t{1} << (digits - 1) : bits;
  });
}

}  // namespace

Array Operand(const Source& source, DLDataType dtype, const Shape& shape) {
  if (dtype.code == kDLBool) return Mask(source, shape);
  const Sequence sequence(source, shape);
  if (!IsInexact(dtype)) {
    return Integers(dtype, shape,
                    [&](size_t i) { return IntegerAt(sequence, i, dtype); });
  }
  if (source.fill == Fill::kAnyBits) return AnyFloats(sequence, dtype, shape);
  const FloatLimits limits = LimitsOf(dtype);
  Array wide(Widest(dtype), shape);
  size_t i = 0;
  for (double& value : wide.doubles()) value = FloatAt(sequence, i++, limits);
  if (source.raises_diagonal) RaiseDiagonal(wide, source.fill);
  return Cast(wide, dtype);
}

Array Mask(const Source& source, const Shape& shape) {
  const Sequence sequence(source, shape);
  return Integers(kDtypeOf<bool>, shape,
                  [&](size_t i) { return BoolAt(sequence, i); });
}

Array Indices(const Source& source, DLDataType dtype, const Shape& shape,
              int64_t range) {
  const Sequence sequence(source, shape);
  const uint64_t length = std::max<int64_t>(range, 1);
  return Integers(dtype, shape, [&](size_t i) -> uint64_t {
    const uint64_t bits = sequence.Bits(i);
    const uint64_t start = bits % 2 == 0 ? 0 : -length;
    switch (source.fill) {
      case Fill::kBadIndex:
        if (i != sequence.outliers[1]) break;
        // Just outside either end, and valid in the low half of its bits.
        return std::array<uint64_t, kNumBadIndices>{
            length, -length - 1, uint64_t{1} << (dtype.bits - 2),
            uint64_t{1} << (dtype.bits - 1)}[sequence.skip % kNumBadIndices];
      case Fill::kPositive:
        return bits % length;
      case Fill::kOnes:
      case Fill::kTies:
        return start + bits / 2 % std::min<uint64_t>(length, 2);
      case Fill::kAscending:
        return i % length;
      default:
        break;
    }
    // Some are at the very ends.
    const uint64_t near = bits / 16 % std::min<uint64_t>(length, 3);
    if (sequence.IsOutlier(i)) return length - 1;
    if (bits / 2 % 8 == 0) return start + near;
    return start + (bits / 2 % 8 == 1 ? length - 1 - near : bits / 16 % length);
  });
}

}  // namespace tp::conformance
