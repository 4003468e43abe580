// `pow` of integers and of real floats.
//
// The error of exp(y * log(x)) grows with its argument, to some 100 epsilon in
// float32. So the logarithm and the product are each kept as a sum of two.

#include <numbers>

#include "core/device/registry.h"
#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {
namespace {

// Refuses a negative exponent. No primitive can do that, so the CPU's `pow` is
// run on the least exponent, and raises the error. This waits for the device.
Status CheckExponents(const Scope& s) {
  if (s.call.dtype().code == kDLUInt || Contains(s.call.shape(), 0)) {
    return OkStatus();
  }
  const Expr least = s.Run<"min">({s.input(1)});
  if (s.context.dry_run != nullptr) return least.value().status();
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  const Expr there = s.Run<"transfer">({least}, {}, cpu);
  return s.Run<"pow">({1, there}, {}, cpu).value().status();
}

// Squares and multiplies, for each bit of the exponent.
Expr IntegerPower(const Scope& s) {
  TP_RETURN_IF_ERROR(CheckExponents(s));
  const DLDataType dtype = s.call.dtype();
  Expr square = s.input(0);
  Expr power = 1;
  for (int bit = 0; bit < dtype.bits - (dtype.code == kDLInt ? 1 : 0); ++bit) {
    if (bit > 0) square = square * square;
    const Expr is_clear = (s.input(1) & Wrapped(int64_t{1} << bit, dtype)) == 0;
    power = s.Where(is_clear, power, power * square);
  }
  return power;
}

// A number as two floats. `high` has at most half of the digits, so that the
// product of two such parts is exact.
struct Sum {
  Expr high;
  Expr low;
};

// Veltkamp's split. The product is exact, so a compiler may fuse it.
Expr HighPart(const Scope& s, const Expr& x) {
  const Expr scaled = x * (IsDouble(s) ? 0x1p27 : 0x1p12) + x;
  return scaled + (x - scaled);
}

// For a whole `n` whose power is a normal number. A float64 is made of two
// int32, since the device may lack int64.
Expr PowerOfTwo(const Scope& s, const Expr& n) {
  if (!IsDouble(s)) {
    return s.Run<"bitcast">({s.Cast((n + 127) * 0x1p23, kInt32)}, {kFloat32});
  }
  const Expr upper = s.Cast(s.Flat((n + 1023) * 0x1p20), kInt32);
  const Expr words = s.Run<"stack">({upper * 0, upper}, {1});
  return s.ReshapeLike(s.Run<"bitcast">({words}, {kFloat64}), n);
}

// Of a finite, positive x. With x = m * 2^n and m near 1, it is
// n * log(2) + 2 * atanh(r), where r = (m - 1) / (m + 1).
Sum Logarithm(const Scope& s, const Expr& x) {
  const Expr n =
      s.Run<"floor">({s.Run<"log">({x}) * std::numbers::log2e + 0.5});
  Expr m = s.Run<"floor">({n * -0.5});
  m = x * PowerOfTwo(s, m) * PowerOfTwo(s, -(n + m));

  Sum r = {HighPart(s, (m + -1) / (m + 1)), {}};
  {
    const Expr below = HighPart(s, m + 1);
    r.low = (m + -1 - r.high * below - r.high * (m - (below + -1))) / (m + 1);
  }
  // The first bits of log(2), and the others.
  constexpr double kLn2High = 0x1.62ep-1;
  constexpr double kLn2Low = 3.194618494530941723e-05;
  Expr rest = r.high + r.low;
  const Expr square = r.high * r.high + r.low * (rest + r.high);
  rest = rest * square * OddSeries(square, 3, IsDouble(s) ? 11 : 5);
  rest = (rest + r.low) * 2 + n * kLn2Low;
  const Expr high = HighPart(s, n * kLn2High + r.high * 2 + rest);
  return {high, n * kLn2High - high + r.high * 2 + rest};
}

// Of a finite, positive x, and a finite y.
Expr PositivePower(const Scope& s, const Expr& x, const Expr& y) {
  const Sum log = Logarithm(s, x);
  const Expr high = HighPart(s, y);
  const Expr most = high * log.high;
  const Expr rest = (y - high) * log.high + y * log.low;
  const Expr total = most + rest;
  const Expr power = s.Run<"exp">({total});
  return s.Where(power < kInfinity, power + power * (most - total + rest),
                 power);
}

Expr RealPower(const Scope& s, const Expr& x, const Expr& y) {
  const Expr size = s.Run<"abs">({x});
  const Expr is_plain = (0 < size) & (size < kInfinity);
  // Beyond this, every power is 0, 1 or infinite.
  const Expr bounded = s.Run<"clip">({y, -0x1p64, 0x1p64});
  Expr power = PositivePower(s, s.Where(is_plain, size, 1), bounded);
  power = s.Where(is_plain, power, s.Run<"exp">({y * s.Run<"log">({size})}));

  const Expr is_whole = s.Run<"floor">({y}) == y;
  const Expr is_odd = is_whole & (s.Run<"floor">({y * 0.5}) * 2 < y);
  power = s.Where(is_odd & s.Run<"signbit">({x}), -power, power);
  power = s.Where(
      is_plain & (x < 0),
      s.Where(is_whole, power, std::numeric_limits<double>::quiet_NaN()),
      power);
  power = s.Where(y == 1, x, s.Where(y == 2, x * x, power));
  return s.Where((x == 1) | (y == 0), 1, power);
}

constexpr Row kPowerRows[] = {
    {"pow", kIntegers, IntegerPower},
    {"pow", kFloats, OfTwo<RealPower>},
};

}  // namespace

Rows Powers() { return kPowerRows; }

}  // namespace tensorplug::decompositions
