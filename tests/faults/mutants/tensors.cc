#include "tests/faults/mutants/tensors.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace mutants {
namespace {

int64_t FromStart(const Tensor& x, int64_t axis) {
  return axis < 0 ? axis + x->rank : axis;
}

}  // namespace

Tensor Run(const char* op, const std::vector<Tensor>& inputs,
           std::initializer_list<tp::Attr> attrs) {
  return tp::Op(op)(inputs, attrs, tp::Device("cpu"));
}

Shape ShapeOf(const Tensor& x) { return {x->shape, x->shape + x->rank}; }
int64_t Size(const Tensor& x) { return tp_num_elements(x.get()); }
int64_t Dim(const Tensor& x, int64_t axis) {
  axis = FromStart(x, axis);
  return axis >= 0 && axis < x->rank ? x->shape[axis] : 1;
}

Tensor As(const Tensor& x, DLDataType dtype) {
  const bool is_done = x->device != nullptr && x->dtype == dtype;
  return is_done ? x : Run("astype", {x}, {dtype});
}
Tensor F32(const Tensor& x) { return As(x, kF32); }
Tensor Through(const Tensor& x, DLDataType dtype) {
  return As(As(x, dtype), x->dtype);
}
Tensor Bitcast(const Tensor& x, DLDataType dtype) {
  return Run("bitcast", {x}, {dtype});
}
Tensor Chop(const Tensor& x, int bits) {
  const Tensor kept = Bitcast(F32(x), kI32) & -(1 << (23 - bits));
  return Where(IsNan(x), F32(x), Bitcast(kept, kF32));
}

Tensor Reshape(const Tensor& x, const Shape& shape) {
  return Run("reshape", {x}, {shape});
}
Tensor Flat(const Tensor& x) { return Reshape(x, {Size(x)}); }
Tensor Broadcast(const Tensor& x, const Shape& shape) {
  return Run("broadcast_to", {x}, {shape});
}
Tensor Transpose(const Tensor& x) { return Run("matrix_transpose", {x}); }
Tensor Flip(const Tensor& x, int64_t axis) { return Run("flip", {x}, {axis}); }

Tensor Slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop) {
  Shape starts(x->rank, 0), stops = ShapeOf(x);
  starts.at(FromStart(x, axis)) = start;
  stops.at(FromStart(x, axis)) = stop;
  return Run("slice", {x}, {starts, stops, Shape(x->rank, 1)});
}
Tensor Take(const Tensor& x, const Tensor& indices, int64_t axis) {
  return Run("take", {x, indices}, {axis});
}
Tensor Concat(const std::vector<Tensor>& parts, int64_t axis) {
  return Run("concat", parts, {axis});
}
Tensor Pad(const Tensor& x, int64_t axis, int64_t low, int64_t high,
           const Tensor& fill) {
  Shape lows(x->rank, 0), highs(x->rank, 0);
  lows.at(FromStart(x, axis)) = low;
  highs.at(FromStart(x, axis)) = high;
  return Run("pad", {x, fill}, {lows, highs});
}
Tensor ZeroFrom(const Tensor& x, int64_t axis, int64_t count) {
  if (count >= Dim(x, axis)) return x;
  return Pad(Slice(x, axis, 0, count), axis, 0, Dim(x, axis) - count);
}
Tensor Wrap(const Tensor& x, int64_t axis, int64_t period) {
  if (period >= Dim(x, axis)) return x;
  return Take(x, Range(Dim(x, axis)) % period, axis);
}
Tensor Cycle(const Tensor& x, const Shape& shape) {
  int64_t count = 1;
  for (const int64_t dim : shape) count *= dim;
  return Reshape(Take(Flat(x), Range(count) % Size(x), 0), shape);
}
Tensor Tiles(const Tensor& x, int64_t size, const Tensor& fill) {
  const int64_t length = Dim(x, -1);
  size = std::min(size, length);
  Shape shape = ShapeOf(x);
  shape.back() = RoundUp(length, size) / size;
  shape.push_back(size);
  return Reshape(Pad(x, -1, 0, RoundUp(length, size) - length, fill), shape);
}
Tensor Untile(const Tensor& tiles, int64_t length) {
  Shape shape = ShapeOf(tiles);
  shape.pop_back();
  shape.back() *= Dim(tiles, -1);
  return Slice(Reshape(tiles, shape), -1, 0, length);
}

Tensor Range(int64_t count) { return Run("arange", {}, {count}); }
Tensor Index(const Tensor& x, int64_t axis) {
  Shape shape(x->rank - FromStart(x, axis), 1);
  shape.at(0) = Dim(x, axis);
  return Reshape(Range(shape[0]), shape);
}
Tensor Position(const Tensor& x) { return Reshape(Range(Size(x)), ShapeOf(x)); }

Tensor Reduce(const char* op, const Tensor& x, int64_t axis) {
  return Run("expand_dims", {Run(op, {x}, {axis})}, {axis});
}
Tensor Sum(const Tensor& x, int64_t axis) { return Reduce("sum", x, axis); }
Tensor Max(const Tensor& x, int64_t axis) { return Reduce("max", x, axis); }
Tensor Mean(const Tensor& x, int64_t axis) { return Reduce("mean", x, axis); }

Tensor RunningSums(const Tensor& x, DLDataType accumulator) {
  const int lost = accumulator == kBf16 ? 16 : accumulator == kF16 ? 13 : 0;
  const int64_t length = Dim(x, -1);
  std::vector<float> values = F32(x).ToVector<float>();
  float sum = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    sum = i % length == 0 ? values[i] : sum + values[i];
    if (lost != 0 && std::isfinite(sum)) {
      auto bits = std::bit_cast<uint32_t>(sum);
      bits += (1U << (lost - 1)) - 1 + (bits >> lost & 1);
      sum = std::bit_cast<float>(bits >> lost << lost);
    }
    values[i] = sum;
  }
  return Tensor::FromVector(values, ShapeOf(x), tp::Device("cpu"));
}

Tensor Polynomial(const Tensor& x, const std::vector<double>& coefficients) {
  Tensor sum = coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;) {
    sum = sum * x + coefficients[i];
  }
  return sum;
}
Tensor Where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return Run("where", {condition, a, b});
}
Tensor Clip(const Tensor& x, const Tensor& low, const Tensor& high) {
  return Run("clip", {x, low, high});
}

#define MUTANTS_UNARY(function, op) \
  Tensor function(const Tensor& x) { return Run(op, {x}); }
MUTANTS_UNARY(Abs, "abs")
MUTANTS_UNARY(Exp, "exp")
MUTANTS_UNARY(Log, "log")
MUTANTS_UNARY(Sqrt, "sqrt")
MUTANTS_UNARY(Floor, "floor")
MUTANTS_UNARY(IsNan, "isnan")
MUTANTS_UNARY(IsFinite, "isfinite")
MUTANTS_UNARY(Not, "logical_not")
MUTANTS_UNARY(operator-, "negative")

#define MUTANTS_BINARY(function, op) \
  Tensor function(const Tensor& a, const Tensor& b) { return Run(op, {a, b}); }
MUTANTS_BINARY(Matmul, "matmul")
MUTANTS_BINARY(Quotient, "floor_divide")
MUTANTS_BINARY(operator+, "add")
MUTANTS_BINARY(operator-, "subtract")
MUTANTS_BINARY(operator*, "multiply")
MUTANTS_BINARY(operator/, "divide")
MUTANTS_BINARY(operator%, "remainder")
MUTANTS_BINARY(operator&, "bitwise_and")
MUTANTS_BINARY(operator|, "bitwise_or")
MUTANTS_BINARY(operator==, "equal")
MUTANTS_BINARY(operator!=, "not_equal")
MUTANTS_BINARY(operator<, "less")
MUTANTS_BINARY(operator<=, "less_equal")
MUTANTS_BINARY(operator>, "greater")
MUTANTS_BINARY(operator>=, "greater_equal")

}  // namespace mutants
