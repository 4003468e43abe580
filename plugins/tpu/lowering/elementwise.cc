// Ops on each element alone. Where StableHLO leaves a case open, or settles it
// otherwise than NumPy, the row spells it out.

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

Value Sign(const Node& n) {
  if (Is(n[0].dtype, kUnsigned)) return n[0] != 0;
  return Map("sign", n[0]);
}

Value Round(const Node& n) {
  const auto round = [](const Value& x) {
    return Map("round_nearest_even", x);
  };
  if (!Is(n[0].dtype, kComplexes)) return round(n[0]);
  const Value real = round(Real(n[0]));
  return Complex(real, round(Imag(n[0])));
}

struct Division {
  Value quotient;   // Rounded down.
  Value remainder;  // With the sign of the divisor.
};

// Corrects a division that rounded towards zero.
Division Downwards(const Division& cut, const Value& divisor) {
  const Value wrong =
      (cut.remainder != 0) & ((cut.remainder < 0) ^ (divisor < 0));
  return {Select(wrong, cut.quotient - 1, cut.quotient),
          Select(wrong, cut.remainder + divisor, cut.remainder)};
}

Division DivideIntegers(const Value& a, const Value& b) {
  const Value by_zero = b == 0;
  const Value divisor = Select(by_zero, Like(b, 1), b);
  const Division cut = {Select(by_zero, Like(a, 0), a / divisor),
                        Map("remainder", a, divisor)};
  return Is(a.dtype, kSigned) ? Downwards(cut, divisor) : cut;
}

// 1, or for a tiny divisor a factor that keeps remainders from being subnormal,
// and so from being flushed.
Value ScaleFor(const Value& divisor) {
  const bool is_double = divisor.dtype.bits == 64;
  return Select(Abs(divisor) < (is_double ? 0x1p-969 : 0x1p-102),
                Like(divisor, is_double ? 0x1p53 : 0x1p24), Like(divisor, 1));
}

// On a GPU, XLA divides float32 by multiplying with a rough reciprocal, so that
// 41 / 41 may be below 1. No option of a compilation turns that off.
Value Quotient(const Target& target, const Value& a, const Value& b) {
  if (target.platform != "cuda" || a.dtype != kFloat32) return a / b;
  // Without Hidden, LLVM would turn a quotient of two widened values back into
  // a division in float32.
  return Convert(Hidden(Convert(a, kFloat64)) / Convert(b, kFloat64), kFloat32);
}

// The quotient comes from the exact remainder, since a / b can round up to a
// whole number that the true quotient does not reach.
Division DivideFloats(const Target& target, const Value& x1, const Value& x2) {
  const Value scale = ScaleFor(x2);
  const Value a = x1 * scale;
  const Value b = x2 * scale;
  const Value rest = Map("remainder", a, b);
  const auto [near, remainder] =
      Downwards({Quotient(target, a - rest, b), rest}, b);
  const Value below = Map("floor", near);
  const Value whole = Select(near - below > 0.5, below + 1, below);
  const Value plain = a / b;
  // `b == 0` alone may miss a subnormal that the division flushes.
  return {Select(IsInf(plain) | (b == 0) | IsInf(a) | IsInf(b), plain,
                 Select(whole == 0, CopySign(whole, plain), whole)),
          Select(rest == 0, CopySign(rest, b), remainder / scale)};
}

Value FloorDivide(const Node& n) {
  if (!Is(n[0].dtype, kFloats)) return DivideIntegers(n[0], n[1]).quotient;
  return DivideFloats(n.target, n[0], n[1]).quotient;
}

Value Remainder(const Node& n) {
  if (!Is(n[0].dtype, kFloats)) return DivideIntegers(n[0], n[1]).remainder;
  // A huge dividend would overflow when it is scaled.
  const Value reduced = Map("remainder", n[0], n[1] * ScaleFor(n[1]));
  return DivideFloats(n.target, reduced, n[1]).remainder;
}

// XLA's power of integers reads only the low bits of the exponent, which goes
// wrong once the result wraps.
Value Pow(const Node& n) {
  if (!Is(n[0].dtype, kIntegers)) {
    return Map("power", Flushed(n[0]), Flushed(n[1]));
  }
  Value square = n[0];
  Value power = Like(square, 1);
  for (int bit = 0; bit < square.dtype.bits; ++bit) {
    if (bit > 0) square = square * square;
    const Value is_set = (n[1] & uint64_t{1} << bit) != 0;
    power = power * Select(is_set, square, Like(square, 1));
  }
  return power;
}

// What a shift by the whole width or more does is left to the backend.
Value Shift(std::string_view op, const Node& n, const Value& emptied) {
  const Value within = (n[1] >= 0) & (n[1] < int{n[0].dtype.bits});
  return Select(within, Map(op, n[0], n[1]), emptied);
}

Value ShiftRight(const Node& n) {
  if (Is(n[0].dtype, kUnsigned)) {
    return Shift("shift_right_logical", n, Like(n[0], 0));
  }
  return Shift("shift_right_arithmetic", n, -Convert(n[0] < 0, n[0].dtype));
}

constexpr Lowering kElementwise[] = {
    {"copy", kAnyDtype, [](const Node& n) { return n[0]; }},
    {"astype", kAnyDtype, [](const Node& n) { return n[0]; }},
    {"where", kBools, [](const Node& n) { return Select(n[0], n[1], n[2]); }},
    {"real", kComplexes, [](const Node& n) { return Real(n[0]); }},
    {"imag", kComplexes, [](const Node& n) { return Imag(n[0]); }},
    Formula("complex", kFloats,
            [](const Node& n) { return Complex(n[0], n[1]); }),

    {"abs", kNumbers, [](const Node& n) { return Abs(n[0]); }},
    Same("negative", kNumbers, "negate"),
    {"sign", kNumbers, Sign},
    {"signbit", kFloats, [](const Node& n) { return SignBit(n[0]); }},
    {"copysign", kFloats, [](const Node& n) { return CopySign(n[0], n[1]); }},
    {"nextafter", kFloats,
     [](const Node& n) {
       return Map("chlo.next_after", Flushed(n[0]), Flushed(n[1]));
     }},
    Same("floor", kFloats, "floor"),
    Same("ceil", kFloats, "ceil"),
    {"round", kInexact, Round},
    {"trunc", kFloats,
     [](const Node& n) { return CopySign(Map("floor", Abs(n[0])), n[0]); }},

    Same("add", kArithmetic, "add"),
    Same("subtract", kNumbers, "subtract"),
    Same("multiply", kArithmetic, "multiply"),
    {"divide", kInexact,
     [](const Node& n) { return Quotient(n.target, n[0], n[1]); }},
    Same("maximum", kOrdered, "maximum"),
    Same("minimum", kOrdered, "minimum"),
    Formula("floor_divide", kReals, FloorDivide),
    Formula("remainder", kReals, Remainder),
    Formula("pow", kNumbers, Pow),

    Same("bitwise_and", kBits, "and"),
    Same("bitwise_or", kBits, "or"),
    Same("bitwise_xor", kBits, "xor"),
    Same("bitwise_invert", kBits, "not"),
    {"bitwise_left_shift", kIntegers,
     [](const Node& n) { return Shift("shift_left", n, Like(n[0], 0)); }},
    {"bitwise_right_shift", kIntegers, ShiftRight},

    {"equal", kArithmetic, [](const Node& n) { return n[0] == n[1]; }},
    {"not_equal", kArithmetic, [](const Node& n) { return n[0] != n[1]; }},
    {"less", kOrdered, [](const Node& n) { return n[0] < n[1]; }},
    {"less_equal", kOrdered, [](const Node& n) { return n[0] <= n[1]; }},
};

}  // namespace

std::span<const Lowering> ElementwiseLowerings() { return kElementwise; }

}  // namespace tp::tpu
