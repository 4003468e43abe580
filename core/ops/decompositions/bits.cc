// Logic, from `bitwise_and`, a right shift and arithmetic that wraps.

#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {
namespace {

Expr Not(const Scope& s) { return s.input(0) == false; }
Expr Either(const Scope& s) {
  return s.Where(s.input(0), s.input(0), s.input(1));
}
Expr JustOne(const Scope& s) { return s.input(0) != s.input(1); }

Expr Invert(const Scope& s) { return Wrapped(-1, s.call.dtype()) - s.input(0); }

// A sum counts twice the bits that both have.
template <int kTimesTooMany>
Expr SumWithoutCarries(const Scope& s) {
  const Expr a = s.input(0);
  const Expr b = s.input(1);
  return a + b + (a & b) * Wrapped(-kTimesTooMany, s.call.dtype());
}

// A product with a power of two, which is the top bit shifted right. In a
// signed dtype that gives its negative.
Expr LeftShift(const Scope& s) {
  const DLDataType dtype = s.call.dtype();
  const Expr count = s.input(1);
  const int last = dtype.bits - 1;
  const Expr power = s.Run<"bitwise_right_shift">(
      {Wrapped(int64_t{1} << last, dtype), last - count});
  return s.input(0) * s.Where((count & last) == count,
                              dtype.code == kDLInt ? -power : power, 0);
}

constexpr Row kBitRows[] = {
    {"bitwise_invert", kBools, Not},
    {"bitwise_or", kBools, Either},
    {"bitwise_xor", kBools, JustOne},
    {"bitwise_invert", kIntegers, Invert},
    {"bitwise_or", kIntegers, SumWithoutCarries<1>},
    {"bitwise_xor", kIntegers, SumWithoutCarries<2>},
    {"bitwise_left_shift", kIntegers, LeftShift},
};

}  // namespace

Rows Bits() { return kBitRows; }

}  // namespace tensorplug::decompositions
