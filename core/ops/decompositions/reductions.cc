// Reductions and running totals. Each takes a few passes over its input, or as
// many as the logarithm of an axis's length.

#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {
namespace {

// Halves are accumulated in float32, and rounded once.
Expr Accumulated(const Scope& s) {
  return CategoryOf(s.call.operands) == kFloats ? s.WideInput(0) : s.input(0);
}

Expr Min(const Scope& s) {
  return Reversed(
      s, s.Run<"max">({Reversed(s, s.input(0))}, {s.attr(0), s.attr(1)}));
}

// Each element that equals the extreme scores its distance from the end.
template <OpName Extreme>
Expr IndexOf(const Scope& s) {
  const bool is_flat = s.attr(0).kind == TP_NONE;
  const Ints dims = s.input(0).dims();
  const Dims lines =
      is_flat ? Dims{1, CountOf(dims), 1} : Around(dims, s.attr(0).i);
  const Expr x = Reshaped(s, s.input(0), lines);
  Expr wins = x == s.Run<Extreme>({x}, {1, true});
  if (CategoryOf(s.call.operands) == kFloats)
    wins = s.Where(IsNumber(x), wins, true);
  const int64_t last = lines[1] - 1;
  const Expr distances = Reshaped(
      s, s.Run<"arange">({}, {last, -1, -1, s.call.dtype()}), {lines[1], 1});
  const Expr best = s.Run<"max">({s.Where(wins, distances, 0)}, {1});
  return Reshaped(s, last - best, s.call.shape());
}

// Multiplies the halves of each axis together until one element is left.
Expr Prod(const Scope& s) {
  const Ints dims = s.input(0).dims();
  if (Contains(dims, 0)) {
    return s.Run<"ones">({}, {Ints(s.call.shape()), s.call.dtype()});
  }
  Expr x = Accumulated(s);
  for (const int64_t axis : IntsOf(s.call.attrs[0])) {
    for (int64_t length = dims[axis]; length > 1; length -= length / 2) {
      const int64_t half = length / 2;
      const Expr pairs =
          s.Between(x, axis, 0, half) * s.Between(x, axis, half, 2 * half);
      x = length % 2 == 0
              ? pairs
              : s.Run<"concat">({pairs, s.Between(x, axis, 2 * half)}, {axis});
    }
  }
  return s.Fresh(Reshaped(s, s.Narrow(x), s.call.shape()));
}

// After each round, an element has the total of twice as many up to it (Hillis
// and Steele). The op's row adds an initial value.
template <OpName Combine>
Expr Scan(const Scope& s) {
  if (s.attr(2).i != 0) return Declined();
  const int64_t axis = s.attr(0).i;
  const int64_t length = s.call.shape()[axis];
  if (length <= 1) return Unchanged(s);
  Expr x = Accumulated(s);
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const Expr later = s.Run<Combine>(
        {s.Between(x, axis, 0, length - reach), s.Between(x, axis, reach)});
    x = s.Run<"concat">({s.Between(x, axis, 0, reach), later}, {axis});
  }
  return s.Narrow(x);
}

constexpr Row kReductionRows[] = {
    {"min", kOrdered, Min},
    {"argmax", kOrdered, UnlessEmpty<IndexOf<"max">>},
    {"argmin", kOrdered, UnlessEmpty<IndexOf<"min">>},
    {"prod", kNumeric, Prod},
    {"cumulative_sum", kNumeric, UnlessEmpty<Scan<"add">>},
    {"cumulative_prod", kNumeric, UnlessEmpty<Scan<"multiply">>},
};

}  // namespace

Rows Reductions() { return kReductionRows; }

}  // namespace tensorplug::decompositions
