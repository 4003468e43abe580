// StableHLO's ops as functions on values. Elementwise ones broadcast as NumPy
// does, and take a number for a scalar of the other operand's dtype. An op that
// would change nothing is left out.

#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "plugins/tpu/lowering/builder.h"

namespace tp::tpu {

inline constexpr DLDataType kBool = kDtypeOf<bool>;
inline constexpr DLDataType kInt32 = kDtypeOf<int32_t>;
inline constexpr DLDataType kInt64 = kDtypeOf<int64_t>;
inline constexpr DLDataType kFloat32 = kDtypeOf<float>;
inline constexpr DLDataType kFloat64 = kDtypeOf<double>;

// Families of dtypes, as bits.
enum Kinds {
  kBools = 1,
  kSigned = 2,
  kUnsigned = 4,
  kFloats = 8,
  kComplexes = 16,
  kFloat8s = 32,
  kIntegers = kSigned | kUnsigned,
  kBits = kBools | kIntegers,
  kReals = kIntegers | kFloats,
  kInexact = kFloats | kComplexes,
  kNumbers = kReals | kComplexes,
  kOrdered = kBools | kReals,
  kArithmetic = kBools | kNumbers,
  kAnyDtype = kArithmetic | kFloat8s,
};

bool Is(DLDataType dtype, Kinds kinds);
// The dtype of a complex number's parts; any other as it is.
DLDataType PartOf(DLDataType dtype);
// The dtype for positions up to `length`: int32 if that will do, as a TPU is
// faster with it.
DLDataType IndexDtype(int64_t length);

// The `count` integers from `first` on.
Shape Axes(int64_t count, int64_t first = 0);
// "name = array<i64: 1, 2>".
std::string Array(std::string_view name, Ints values);
// The attribute `padding`, from the low and the high amount of each axis in
// turn.
std::string PaddingAttribute(Ints sides);

// Any op with one result. Its dialect is stablehlo unless `op` names one.
Value Emit(std::string_view op, const Values& inputs, Type result,
           std::string_view attrs = "", std::string_view region = "");

// ----- Constants.

Value Literal(Builder& builder, DLDataType dtype, const void* element);
Value Integer(Builder& builder, DLDataType dtype, int64_t value);
// A length or an offset. In a program of one op it is an argument, so that
// another value needs no new executable.
Value Number(Builder& builder, DLDataType dtype, int64_t value);
Value Float(Builder& builder, DLDataType dtype, double value);
Value Zeros(Builder& builder, const Type& type);
Value Iota(Builder& builder, Type type, int64_t axis);

inline Value Like(const Value&, const Value& value) { return value; }
Value Like(const Value& x, std::integral auto value) {
  return Integer(*x.builder, x.dtype, value);
}
inline Value Like(const Value& x, double value) {
  return Float(*x.builder, x.dtype, value);
}

// ----- Shapes.

Shape Broadcast(Ints a, Ints b);
Value BroadcastTo(const Value& x, Shape shape);
// As BroadcastTo, but `value` may have extra leading axes of length 1, as in an
// assignment.
Value Fit(const Value& value, const Shape& shape);
Value Reshape(const Value& x, Shape shape);
Value Transpose(const Value& x, Ints axes);
Value Reverse(const Value& x, Ints axes);
Value Slice(const Value& x, Ints start, Shape shape, Ints step);
// Pads with zeros: before each axis, between its elements, and after it up to
// `shape`. A negative amount crops.
Value Pad(const Value& x, Ints before, Ints between, Shape shape);
// As Slice, and its inverse, from scalars that are known only when the program
// runs. A start is moved back if the block would overhang the end.
Value SliceAt(const Value& x, const Values& starts, Shape shape);
Value UpdateAt(const Value& x, const Value& patch, const Values& starts);
Value Concat(const Values& parts, int64_t axis);
// The slices of x at `indices`, which are clamped to the axis.
Value Gather(const Value& x, const Value& indices, int64_t axis);
// Combines `values` into those slices, skipping any that is off the axis.
Value Scatter(const Value& x, const Value& indices, const Value& values,
              int64_t axis, std::string_view combiner);
// The combiner that replaces the old element.
std::string Overwriter(const Value& like);

// ----- Elements.

Value Map(std::string_view op, const Value& x);
Value Map(std::string_view op, const Value& a, const Value& b);
Value Compare(std::string_view direction, const Value& a, const Value& b);
Value Select(const Value& condition, const Value& a, const Value& b);
Value Convert(const Value& x, DLDataType dtype);  // As astype.
// The same bits. Another width adds a last axis, or takes that away.
Value Bitcast(const Value& x, DLDataType dtype);
// Floats of fewer than 32 bits as float32.
Value Widen(const Value& x);
// The same numbers, less a zero that is known only when the program runs. So
// the compiler cannot merge the op that made them with the one that reads them.
Value Hidden(const Value& x);
Value Real(const Value& x);
Value Imag(const Value& x);
Value Complex(const Value& real, const Value& imag);
Value Abs(const Value& x);
Value IsNan(const Value& x);
Value IsInf(const Value& x);
Value SignBit(const Value& x);
// With zeros for subnormals, for an op that would flush them in only some of
// its steps.
Value Flushed(const Value& x);
Value CopySign(const Value& magnitude, const Value& sign);

#define TP_VALUE_OPERATOR(symbol, function, name)        \
  Value operator symbol(const Value& a, const auto& b) { \
    return function(name, a, Like(a, b));                \
  }
TP_VALUE_OPERATOR(+, Map, "add")
TP_VALUE_OPERATOR(-, Map, "subtract")
TP_VALUE_OPERATOR(*, Map, "multiply")
TP_VALUE_OPERATOR(/, Map, "divide")
TP_VALUE_OPERATOR(&, Map, "and")
TP_VALUE_OPERATOR(|, Map, "or")
TP_VALUE_OPERATOR(^, Map, "xor")
TP_VALUE_OPERATOR(<, Compare, "LT")
TP_VALUE_OPERATOR(<=, Compare, "LE")
TP_VALUE_OPERATOR(>, Compare, "GT")
TP_VALUE_OPERATOR(>=, Compare, "GE")
TP_VALUE_OPERATOR(==, Compare, "EQ")
TP_VALUE_OPERATOR(!=, Compare, "NE")
#undef TP_VALUE_OPERATOR
inline Value operator-(const Value& x) { return Map("negate", x); }
inline Value operator~(const Value& x) { return Map("not", x); }

// ----- Reductions, by "add", "multiply", "maximum" or "minimum".

// The region that applies `op` to two scalars.
std::string Combiner(std::string_view op, const Value& like);
// The region that picks the "maximum" or the "minimum" of two pairs of a value
// and its index. NaN beats any number, and the lower index breaks a tie, so the
// order of reduction does not matter.
std::string Searcher(std::string_view op, const Value& like,
                     const Value& index);
// The scalar that `op` may start from.
Value Identity(std::string_view op, const Value& like);
Value Reduce(std::string_view op, const Value& x, Ints axes);

}  // namespace tp::tpu
