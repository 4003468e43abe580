// Other ways to an op, for a device whose kernels are not the primitives. Each
// is as exact as the op must be.

#include <numbers>

#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {
namespace {

Expr Inverted(const Scope& s, const Expr& x) {
  return s.Run<"bitwise_invert">({x});
}

// Reverses the order of the values, applies the opposite op, and reverses the
// result: minimum(a, b) is -maximum(-a, -b).
template <OpName Opposite>
Expr Mirrored(const Scope& s) {
  std::vector<Expr> inputs;
  inputs.reserve(s.call.inputs.size());
  for (size_t i = 0; i < s.call.inputs.size(); ++i) {
    inputs.push_back(Reversed(s, s.input(i)));
  }
  return Reversed(s, s.RunAll(BuiltIn<Opposite>(), inputs, s.call.attrs)[0]);
}

template <OpName Opposite>
Expr MirroredIndex(const Scope& s) {
  return s.Run<Opposite>({Reversed(s, s.input(0))}, {s.attr(0), s.attr(1)});
}

Expr AddBySubtract(const Scope& s) { return s.input(0) - -s.input(1); }

Expr NegativeBySubtract(const Scope& s) {
  const bool has_two_zeros = CategoryOf(s.call.dtype()) == kFloats;
  return (has_two_zeros ? Expr(-0.0) : Expr(0)) - s.input(0);
}

// Adding 0 makes either zero positive.
Expr AbsByMaximum(const Scope& s) {
  const Expr x = s.input(0);
  if (x.dtype().code == kDLUInt) return Declined();
  return s.Run<"maximum">({x, -x}) + 0;
}

Expr AbsByCopysign(const Scope& s) {
  return s.Run<"copysign">({s.input(0), 1});
}

Expr EqualByNotEqual(const Scope& s) {
  return Inverted(s, s.input(0) != s.input(1));
}

Expr EqualByLessEqual(const Scope& s) {
  return (s.input(0) <= s.input(1)) & (s.input(1) <= s.input(0));
}

Expr LessByLessEqual(const Scope& s) {
  return (s.input(0) <= s.input(1)) & Inverted(s, s.input(1) <= s.input(0));
}

Expr AndByWhere(const Scope& s) {
  return s.Where(s.input(0), s.input(1), s.input(0));
}

Expr NotByWhere(const Scope& s) { return s.Where(s.input(0), false, true); }

Expr NotByLogicalNot(const Scope& s) {
  return s.Run<"logical_not">({s.input(0)});
}

Expr InvertByXor(const Scope& s) {
  const DLDataType dtype = s.call.dtype();
  return s.Run<"bitwise_xor">(
      {s.input(0), dtype == kBool ? Expr(true) : Wrapped(-1, dtype)});
}

Expr FloorByTrunc(const Scope& s) {
  const Expr whole = s.Run<"trunc">({s.input(0)});
  return s.Where(s.input(0) < whole, whole + -1, whole);
}

Expr RemainderByQuotient(const Scope& s) {
  const Expr x = s.input(0);
  const Expr y = s.input(1);
  return s.Where(y == 0, 0, x - s.Run<"floor_divide">({x, y}) * y);
}

Expr LogByLog2(const Scope& s, const Expr& x) {
  return s.Run<"log2">({x}) * std::numbers::ln2;
}

Expr AtanByAtan2(const Scope& s) { return s.Run<"atan2">({s.input(0), 1}); }

// Every element of the axis is among its top k.
Expr ArgsortByTopK(const Scope& s) {
  const int64_t length = s.call.shape()[s.attr(0).i];
  const char* mode = s.attr(1).i != 0 ? "largest" : "smallest";
  return s.RunAll<"top_k">({s.input(0)},
                           {Attr(length), s.attr(0), Attr(mode)})[1];
}

Expr SliceByTake(const Scope& s) {
  Expr x = s.input(0);
  const Ints dims = s.call.input(0).dims();
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    const int64_t start = IntsOf(s.call.attrs[0])[axis];
    const int64_t step = IntsOf(s.call.attrs[2])[axis];
    const int64_t count = s.call.shape()[axis];
    if (count == dims[axis] && step == 1) continue;
    x = s.Run<"take">(
        {x, s.Run<"arange">({}, {start, start + count * step, step})}, {axis});
  }
  return x;
}

Expr ConcatByUpdate(const Scope& s) {
  // Each update copies the result.
  if (s.call.inputs.size() > 4) return Declined();
  Expr joined = s.Run<"empty">({}, {Ints(s.call.shape()), s.call.dtype()});
  const int64_t axis = s.attr(0).i;
  int64_t start = 0;
  for (size_t i = 0; i < s.call.inputs.size(); ++i) {
    const AxisRange range(axis, start, start + s.input(i).dims()[axis]);
    joined = s.Run<"update">(
        {joined, s.input(i)},
        {Ints(range.start), Ints(range.stop), Ints(range.step)});
    start = range.stop.back();
  }
  return joined;
}

constexpr Row kAlternativeRows[] = {
    {"add", kNumeric, AddBySubtract},
    {"negative", kNumbers, NegativeBySubtract},
    {"abs", kNumbers, AbsByMaximum},
    {"abs", kFloats, AbsByCopysign},
    {"floor", kFloats, Mirrored<"ceil">},
    {"floor", kFloats, FloorByTrunc},
    {"remainder", kIntegers, RemainderByQuotient},
    {"maximum", kOrdered, Mirrored<"minimum">},
    {"minimum", kOrdered, Mirrored<"maximum">},
    {"log", kFloats, OfOne<LogByLog2>},
    {"atan", kFloats, AtanByAtan2},

    {"equal", kComputed, EqualByNotEqual},
    {"equal", kOrdered, EqualByLessEqual},
    {"less", kOrdered, Swapped<"greater">},
    {"less", kOrdered, LessByLessEqual},
    {"less_equal", kOrdered, Swapped<"greater_equal">},

    {"bitwise_and", kBits, Mirrored<"bitwise_or">},
    {"bitwise_or", kBits, Mirrored<"bitwise_and">},
    {"bitwise_invert", kBits, InvertByXor},
    {"bitwise_and", kBools, SameAs<"logical_and">},
    {"bitwise_or", kBools, SameAs<"logical_or">},
    {"bitwise_xor", kBools, SameAs<"logical_xor">},
    {"bitwise_invert", kBools, NotByLogicalNot},
    {"bitwise_and", kBools, AndByWhere},
    {"bitwise_invert", kBools, NotByWhere},

    {"max", kOrdered, Mirrored<"min">},
    {"argmax", kOrdered, MirroredIndex<"argmin">},
    {"argmin", kOrdered, MirroredIndex<"argmax">},
    {"argsort", kOrdered, ArgsortByTopK},

    {"slice", kAnyDtype, SliceByTake},
    {"concat", kAnyDtype, ConcatByUpdate},
};

}  // namespace

Rows Alternatives() { return kAlternativeRows; }

}  // namespace tensorplug::decompositions
