// Signs, rounding, extremes and comparisons of real numbers. All are exact.

#include <cmath>

#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {
namespace {

Expr Negative(const Scope& s) {
  const DLDataType dtype = s.call.dtype();
  return s.input(0) * (CategoryOf(dtype) == kFloats ? -1 : Wrapped(-1, dtype));
}

Expr Subtract(const Scope& s) { return s.input(0) + -s.input(1); }

// Both zeros give 0 - x, which is positive.
Expr Abs(const Scope& s) {
  const Expr x = s.input(0);
  if (x.dtype().code == kDLUInt) return Unchanged(s);
  return s.Where(0 < x, x, 0 - x);
}

Expr Sign(const Scope& s) {
  const Expr x = s.input(0);
  return s.Where(0 < x, 1,
                 x.dtype().code == kDLUInt ? x : s.Where(x < 0, -1, x));
}

// A cast to float32 keeps the sign of every value.
Expr Signbit(const Scope& s) {
  return s.Run<"bitcast">({s.Cast(s.input(0), kFloat32)}, {kInt32}) < 0;
}

// It works on the bits where it can, since only that is sure to set the sign of
// a NaN.
Expr Copysign(const Scope& s, const Expr& x, const Expr& y) {
  const DLDataType dtype = IsDouble(s) ? kFloat64 : kFloat32;
  const DLDataType word = SignedLike(dtype);
  if (!s.device->Holds(word)) {
    return s.Where(s.Run<"signbit">({x}) == s.Run<"signbit">({y}), x, -x);
  }
  const int64_t sign = std::numeric_limits<int64_t>::min() >> (64 - word.bits);
  const Expr magnitude = s.Run<"bitcast">({x}, {word}) & ~sign;
  return s.Run<"bitcast">({magnitude + (s.Run<"bitcast">({y}, {word}) & sign)},
                          {dtype});
}

Expr Ceil(const Scope& s) { return -s.Run<"floor">({-s.input(0)}); }

Expr Trunc(const Scope& s) {
  const Expr x = s.input(0);
  return s.Where(x < 0, s.Run<"ceil">({x}), s.Run<"floor">({x}));
}

// The fraction of a magnitude is exact, which that of a negative x is not.
Expr Round(const Scope& s, const Expr& x) {
  const Expr size = s.Run<"abs">({x});
  const Expr below = s.Run<"floor">({size});
  const Expr fraction = size - below;
  const Expr is_odd = s.Run<"floor">({below * 0.5}) * 2 < below;
  const Expr rises = s.Where(fraction == 0.5, is_odd, fraction > 0.5);
  const Expr whole = s.Where(rises, below + 1, below);
  return s.Where(0 < x, whole, s.Where(x < 0, -whole, x));
}

// Floats lie between 0.5 and 1 epsilon of their size apart, so a step of 0.625
// epsilon is rounded to the neighbour. Small values are first scaled, so that
// their step is not subnormal.
Expr Nextafter(const Scope& s, const Expr& x, const Expr& target) {
  const DLDataType dtype = s.call.dtype();
  const auto [digits, top] = dtype == kFloat64       ? std::pair(52, 1023)
                             : dtype == kFloat32     ? std::pair(23, 127)
                             : dtype == tp::kFloat16 ? std::pair(10, 15)
                                                     : std::pair(7, 127);
  const double epsilon = std::ldexp(1, -digits);
  constexpr int kScale = 60;
  const Expr size = s.Run<"abs">({x});
  const Expr is_small = size < 1;
  const Expr scaled = s.Where(is_small, size * std::ldexp(1, kScale), size);
  const double least = std::ldexp(epsilon, 1 - top + kScale);
  Expr step = scaled * (0.625 * epsilon);
  step = s.Where(is_small & (step < least), least, step);
  const Expr grows = s.Where(x < 0, target < x, (x < target) | (x == 0));
  Expr next = scaled + s.Where(grows, step, -step);
  next = s.Where(is_small, next * std::ldexp(1, -kScale), next);
  next = s.Where(size == kInfinity, std::ldexp(2 - epsilon, top), next);
  next = s.Where(s.Where(x == 0, target, x) < 0, -next, next);
  return s.Where((x < target) | (target < x), next,
                 s.Where(IsNumber(x), target, x));
}

// `b_wins` is false if either is NaN.
Expr Winner(const Scope& s, const Expr& b_wins) {
  const Expr a = s.input(0);
  const Expr b = s.input(1);
  const bool has_nan = CategoryOf(s.call.operands) == kFloats;
  return s.Where(b_wins, b, has_nan ? s.Where(IsNumber(b), a, b) : a);
}

Expr Maximum(const Scope& s) { return Winner(s, s.input(0) < s.input(1)); }
Expr Minimum(const Scope& s) { return Winner(s, s.input(1) < s.input(0)); }

Expr NotEqual(const Scope& s) {
  return s.Run<"bitwise_invert">({s.input(0) == s.input(1)});
}

Expr LessEqual(const Scope& s) {
  const Expr a = s.input(0);
  const Expr b = s.input(1);
  if (CategoryOf(s.call.operands) == kFloats) return (a < b) | (a == b);
  return s.Run<"bitwise_invert">({b < a});
}

constexpr Row kArithmeticRows[] = {
    {"negative", kNumbers, Negative},
    {"subtract", kNumeric, Subtract},
    {"abs", kNumbers, Abs},
    {"sign", kNumbers, Sign},
    {"signbit", kFloats, Signbit},
    {"copysign", kFloats, OfTwo<Copysign>},
    {"ceil", kFloats, Ceil},
    {"trunc", kFloats, Trunc},
    {"round", kFloats, OfOne<Round>},
    {"nextafter", kFloats, OfTwo<Nextafter>},
    {"maximum", kOrdered, Maximum},
    {"minimum", kOrdered, Minimum},
    {"not_equal", kAnyDtype, NotEqual},
    {"less_equal", kComparable, LessEqual},
};

}  // namespace

Rows Arithmetic() { return kArithmeticRows; }

}  // namespace tensorplug::decompositions
