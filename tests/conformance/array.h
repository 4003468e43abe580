// Values on the host: what the kit gives a device and expects back.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_ARRAY_H_
#define TENSORPLUG_TESTS_CONFORMANCE_ARRAY_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "support/call_text.h"
#include "support/error_bounds.h"
#include "support/host_math.h"
#include "tensorplug/runtime.hpp"
#include "tests/conformance/rules.h"

namespace tp::conformance {

using support::FloatLimits;
using support::Has;
using support::HasOperands;
using support::IsInexact;
using support::LimitsOf;
using support::ShapeText;
using support::Widest;

using Shape = std::vector<int64_t>;

inline constexpr DLDataType kFloat64 = kDtypeOf<double>;

// Dense and row-major.
struct Array {
  Array(DLDataType dtype, Shape shape);  // Of zeros.

  size_t item_size() const { return dtype.bits / 8; }
  size_t size() const { return bytes.size() / item_size(); }
  // The elements of float64, or the parts of complex128.
  std::span<double> doubles() {
    return {reinterpret_cast<double*>(bytes.data()),
            bytes.size() / sizeof(double)};
  }
  std::span<const double> doubles() const {
    return const_cast<Array*>(this)->doubles();
  }
  bool operator==(const Array&) const = default;

  DLDataType dtype;
  Shape shape;
  std::vector<uint8_t> bytes;
};

// The dtypes that ops compute on, as opposed to merely moving them.
std::span<const DLDataType> NumericDtypes();

// The device whose results count as right: the CPU without vector code.
const Device& Reference();

// On a device that shards, the result is split along a random axis, or none.
Tensor Upload(const Array& array, const Device& device,
              const TpContext* context = nullptr);
Array Download(const Tensor& tensor, const TpContext* context = nullptr);
Array Cast(const Array& array, DLDataType dtype);

// Bits that look random and depend on nothing but the arguments.
inline uint64_t Hash(uint64_t seed, uint64_t index) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio.
  uint64_t bits = (seed << 40) + index + 1;
  for (int round = 0; round < 3; ++round) {
    bits *= kOdd;
    bits ^= bits >> 29;
  }
  return bits;
}
// Any bit pattern that the dtype allows.
Array Noise(DLDataType dtype, Shape shape, uint64_t seed = 0);

inline Shape ShapeOf(const Tensor& tensor) {
  return {tensor.shape().begin(), tensor.shape().end()};
}
int64_t CountOf(const Shape& shape);
// "float32[2, 3]".
std::string TypeText(const Array& array);
std::string ElementText(const Array& array, size_t index);
// The type and the first and last values. The type is that of `copies` copies
// of the array, joined along its first axis.
std::string ArrayText(const Array& array, int64_t copies = 1);

// Throws a Violation of `rule` that names element `index`.
[[noreturn]] void ThrowMismatch(const Rule& rule, const Array& expected,
                                const Array& found, size_t index,
                                const std::string& remark = "");
// Throws a Violation of `rule` unless the two have the same shape and bytes.
void ExpectSame(const Rule& rule, const Array& expected, const Array& found);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_ARRAY_H_
