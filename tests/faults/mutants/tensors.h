// Short forms of the CPU's ops, in which the mutants are written.
// A negative axis counts from the end.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <vector>

#include "tensorplug/handles.hpp"

namespace mutants {

using tp::Tensor;
using Shape = std::vector<int64_t>;

inline constexpr DLDataType kBool = tp::kDtypeOf<bool>;
inline constexpr DLDataType kI8 = tp::kDtypeOf<int8_t>;
inline constexpr DLDataType kU8 = tp::kDtypeOf<uint8_t>;
inline constexpr DLDataType kI16 = tp::kDtypeOf<int16_t>;
inline constexpr DLDataType kU16 = tp::kDtypeOf<uint16_t>;
inline constexpr DLDataType kI32 = tp::kDtypeOf<int32_t>;
inline constexpr DLDataType kU32 = tp::kDtypeOf<uint32_t>;
inline constexpr DLDataType kI64 = tp::kDtypeOf<int64_t>;
inline constexpr DLDataType kF16 = tp::kFloat16;
inline constexpr DLDataType kBf16 = tp::kBfloat16;
inline constexpr DLDataType kF32 = tp::kDtypeOf<float>;
inline constexpr DLDataType kC64 = {kDLComplex, 64, 1};

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kFloatMax = std::numeric_limits<float>::max();
inline constexpr double kFloatMin = std::numeric_limits<float>::min();
inline constexpr double kPi = 3.141592653589793;

Tensor Run(const char* op, const std::vector<Tensor>& inputs,
           std::initializer_list<tp::Attr> attrs = {});

// ----- Sizes.

Shape ShapeOf(const Tensor& x);
int64_t Size(const Tensor& x);
int64_t Dim(const Tensor& x, int64_t axis);  // 1 if x lacks the axis.
inline int64_t RoundDown(int64_t n, int64_t step) { return n / step * step; }
inline int64_t RoundUp(int64_t n, int64_t step) {
  return RoundDown(n + step - 1, step);
}

// ----- Dtypes.

Tensor As(const Tensor& x, DLDataType dtype);
Tensor F32(const Tensor& x);
Tensor Through(const Tensor& x, DLDataType dtype);  // There and back.
Tensor Bitcast(const Tensor& x, DLDataType dtype);
// As float32, with all but so many bits of each fraction cleared.
Tensor Chop(const Tensor& x, int bits);

// ----- Layout.

Tensor Reshape(const Tensor& x, const Shape& shape);
Tensor Flat(const Tensor& x);
Tensor Broadcast(const Tensor& x, const Shape& shape);
Tensor Transpose(const Tensor& x);
Tensor Flip(const Tensor& x, int64_t axis);
Tensor Slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop);
Tensor Take(const Tensor& x, const Tensor& indices, int64_t axis);
Tensor Concat(const std::vector<Tensor>& parts, int64_t axis);
Tensor Pad(const Tensor& x, int64_t axis, int64_t low, int64_t high,
           const Tensor& fill = {});
// x with zeros from index `count` on.
Tensor ZeroFrom(const Tensor& x, int64_t axis, int64_t count);
// x in which index i along an axis has the value of index i % period.
Tensor Wrap(const Tensor& x, int64_t axis, int64_t period);
// The flat x, repeated until it fills a shape.
Tensor Cycle(const Tensor& x, const Shape& shape);
// Splits the last axis into tiles of at most `size`, and fills up the last one.
Tensor Tiles(const Tensor& x, int64_t size, const Tensor& fill = {});
Tensor Untile(const Tensor& tiles, int64_t length);

// ----- Indices.

Tensor Range(int64_t count);
Tensor Index(const Tensor& x, int64_t axis);  // Broadcasts against x.
Tensor Position(const Tensor& x);             // Row-major, in the shape of x.

// ----- Arithmetic. A reduction keeps its axis.

Tensor Reduce(const char* op, const Tensor& x, int64_t axis = -1);
Tensor Sum(const Tensor& x, int64_t axis = -1);
Tensor Max(const Tensor& x, int64_t axis = -1);
Tensor Mean(const Tensor& x, int64_t axis = -1);
// The running sums along the last axis, each rounded to the precision of
// `accumulator`, as float32.
Tensor RunningSums(const Tensor& x, DLDataType accumulator);
// The coefficients start with the constant one.
Tensor Polynomial(const Tensor& x, const std::vector<double>& coefficients);
Tensor Where(const Tensor& condition, const Tensor& a, const Tensor& b);
Tensor Clip(const Tensor& x, const Tensor& low, const Tensor& high);
Tensor Matmul(const Tensor& a, const Tensor& b);

Tensor Abs(const Tensor& x);
Tensor Exp(const Tensor& x);
Tensor Log(const Tensor& x);
Tensor Sqrt(const Tensor& x);
Tensor Floor(const Tensor& x);
Tensor IsNan(const Tensor& x);
Tensor IsFinite(const Tensor& x);
Tensor Not(const Tensor& x);

Tensor operator-(const Tensor& x);
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator%(const Tensor& a, const Tensor& b);
Tensor Quotient(const Tensor& a, const Tensor& b);  // Rounded down.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator==(const Tensor& a, const Tensor& b);
Tensor operator!=(const Tensor& a, const Tensor& b);
Tensor operator<(const Tensor& a, const Tensor& b);
Tensor operator<=(const Tensor& a, const Tensor& b);
Tensor operator>(const Tensor& a, const Tensor& b);
Tensor operator>=(const Tensor& a, const Tensor& b);

}  // namespace mutants
