// How the files of this folder list their decompositions, and what they share.
//
// A decomposition here gets only known dimensions. It may use any op that does
// not lead back to its own, and the device's kernel for that op then runs.

#pragma once

#include <limits>
#include <string_view>

#include "core/ops/expr.h"

namespace tensorplug::decompositions {

struct Row {
  std::string_view op;
  Category operands;
  Expr (*decompose)(const Scope& s);
};
using Rows = std::span<const Row>;

// Each is defined by the file of its name.
Rows Alternatives();
Rows Arithmetic();
Rows Bits();
Rows ComplexNumbers();
Rows Functions();
Rows Ordering();
Rows Powers();
Rows Reductions();
Rows Writes();

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A row for a function that is written for 32 and 64 bits.
template <Expr (*Function)(const Scope&, const Expr&)>
Expr OfOne(const Scope& s) {
  return s.Narrow(Function(s, s.WideInput(0)));
}
template <Expr (*Function)(const Scope&, const Expr&, const Expr&)>
Expr OfTwo(const Scope& s) {
  return s.Narrow(Function(s, s.WideInput(0), s.WideInput(1)));
}

// Whether the call computes in float64, or else in float32.
inline bool IsDouble(const Scope& s) {
  return RealDtype(s.call.operands) == kFloat64;
}

// The signed integer of the width of `dtype`.
constexpr DLDataType SignedLike(DLDataType dtype) {
  return {kDLInt, dtype.bits, 1};
}

// The scalar of an integer dtype that has the low bits of `bits`.
Expr Wrapped(int64_t bits, DLDataType dtype);

// `x` with its order reversed: the greatest element becomes the least.
Expr Reversed(const Scope& s, const Expr& x);

inline Expr Reshaped(const Scope& s, const Expr& x, const Dims& shape) {
  if (x.present() && std::ranges::equal(x.dims(), shape)) return x;
  return s.Run<"reshape">({x}, {Ints(shape)});
}

// `shape` as three axes: those before `axis`, that one, and those after it.
inline Dims Around(Ints shape, int64_t axis) {
  return {CountOf(shape.first(axis)), shape[axis],
          CountOf(shape.subspan(axis + 1))};
}

// coefficients[0] + coefficients[1] * x + ..., of at least two terms.
Expr Polynomial(const Expr& x, std::span<const double> coefficients);

// 1 / first + x / (first + 2) + x * x / (first + 4) + ...
Expr OddSeries(const Expr& x, int first, int terms);

}  // namespace tensorplug::decompositions
