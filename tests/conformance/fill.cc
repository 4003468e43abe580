#include "tests/conformance/fill.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace tp::conformance {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// Its exponential overflows in every dtype.
constexpr double kShift = 1024;

// The `count` elements that a Source gives.
struct Sequence : Source {
  uint64_t Bits(size_t i) const { return Hash(input, skip + i); }
  // The index of element i's special value. It changes with each element of the
  // first input and after each cycle in the second, so that every pair occurs.
  size_t Special(size_t i) const {
    i += skip;
    return (input % 2 == 0 ? i : i / kNumSpecials) % kNumSpecials;
  }
  // Whether element i gets the one special value. In a large input that is the
  // last element, which a kernel with too narrow an index would miss.
  bool IsSpecial(size_t i) const {
    return i == (count > kSmall ? count - 1 : Hash(input, count) % count);
  }

  size_t count;
};

double FloatAt(const Sequence& source, size_t i, const FloatLimits& limits) {
  const uint64_t bits = source.Bits(i);
  const double unit = static_cast<double>(bits >> 11) * 0x1p-53;
  const double small = 8 * unit - 4;
  switch (source.fill) {
    case Fill::kSigned:
      break;
    case Fill::kPositive:
      return 0.125 + 2 * unit;
    case Fill::kWide:
      return std::ldexp(small, static_cast<int>(bits % 21) - 10);
    case Fill::kShifted:
      return kShift + small;
    case Fill::kOneNan:
      return source.IsSpecial(i) ? kNan : small;
    case Fill::kOneGreatest:
      return source.IsSpecial(i) ? kInfinity : small;
    case Fill::kOneLeast:
      return source.IsSpecial(i) ? -kInfinity : small;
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
  }
  return small;
}

// In two's complement, of which the dtype keeps the low bits.
uint64_t IntegerAt(const Sequence& source, size_t i, DLDataType dtype) {
  const uint64_t bits = source.Bits(i);
  if (dtype.code == kDLBool) {
    if (source.fill == Fill::kOneGreatest) return source.IsSpecial(i) ? 1 : 0;
    if (source.fill == Fill::kOneLeast) return source.IsSpecial(i) ? 0 : 1;
    return (source.fill == Fill::kAllPairs ? source.Special(i) : bits) % 2;
  }
  const bool is_signed = dtype.code == kDLInt;
  const uint64_t top = uint64_t{1} << (dtype.bits - 1);
  const uint64_t least = is_signed ? top : 0;
  const uint64_t small = bits % 19 + (is_signed ? -9 : 1);
  const uint64_t width = dtype.bits;
  switch (source.fill) {
    case Fill::kSigned:
    case Fill::kShifted:
    case Fill::kOneNan:
      break;
    case Fill::kPositive:
      return bits % 10;
    case Fill::kWide:
      return bits;
    case Fill::kOneGreatest:
      return source.IsSpecial(i) ? least - 1 : small;
    case Fill::kOneLeast:
      return source.IsSpecial(i) ? least : small;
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
  }
  return small;
}

void RaiseDiagonal(Array& wide) {
  if (wide.shape.size() < 2) return;
  const size_t columns = wide.shape.back();
  const size_t rows = wide.shape[wide.shape.size() - 2];
  const size_t parts = wide.item_size() / sizeof(double);
  for (size_t i = 0; i < wide.size(); ++i) {
    const size_t row = i / columns % rows;
    if (row == i % columns) wide.doubles()[i * parts] += 16.0 * (row + 1.0);
  }
}

template <typename At>
Array Integers(DLDataType dtype, const Shape& shape, At at) {
  Array array(dtype, shape);
  for (size_t i = 0, count = array.size(); i < count; ++i) {
    const uint64_t value = at(i);
    std::memcpy(&array.bytes[i * array.item_size()], &value, array.item_size());
  }
  return array;
}

}  // namespace

Array Operand(const Source& source, DLDataType dtype, const Shape& shape) {
  const Sequence sequence = {source, static_cast<size_t>(CountOf(shape))};
  if (!IsInexact(dtype)) {
    return Integers(dtype, shape,
                    [&](size_t i) { return IntegerAt(sequence, i, dtype); });
  }
  const FloatLimits limits = LimitsOf(dtype);
  Array wide(Widest(dtype), shape);
  size_t i = 0;
  for (double& value : wide.doubles()) value = FloatAt(sequence, i++, limits);
  if (source.raises_diagonal) RaiseDiagonal(wide);
  return Cast(wide, dtype);
}

Array Indices(const Source& source, const Shape& shape) {
  const Sequence sequence = {source, static_cast<size_t>(CountOf(shape))};
  return Integers(kDtypeOf<int64_t>, shape,
                  [&](size_t i) { return sequence.Bits(i) % 4 - 2; });
}

}  // namespace tp::conformance
