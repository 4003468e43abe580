#include "core/ops/random_words.h"

#include <cmath>
#include <limits>

namespace tensorplug {
namespace {

Expr ShiftedRight(const Scope& s, const Expr& x, int places) {
  return s.Run<"bitwise_right_shift">({x, places});
}

Expr ShiftedLeft(const Scope& s, const Expr& x, int places) {
  return s.Run<"bitwise_left_shift">({x, places});
}

Expr Xor(const Scope& s, const Expr& a, const Expr& b) {
  return s.Run<"bitwise_xor">({a, b});
}

// The next three functions treat an int32 as the uint32 with the same bits.

Expr UpperBits(const Scope& s, const Expr& x, int places) {
  return ShiftedRight(s, x, places) & LowHalf(0xffffffff >> places);
}

// 1 if `sum` wrapped around when something was added to `term`.
Expr CarryOf(const Scope& s, const Expr& sum, const Expr& term) {
  constexpr int kSign = std::numeric_limits<int32_t>::min();
  return s.Cast(sum + kSign < term + kSign, kInt32);
}

Expr HighHalfOfProduct(const Scope& s, const Expr& x, uint32_t factor) {
  const int y0 = LowHalf(factor & 0xffff);
  const int y1 = LowHalf(factor >> 16);
  const Expr x0 = x & 0xffff;
  const Expr x1 = UpperBits(s, x, 16);
  const Expr middle = x1 * y0 + UpperBits(s, x0 * y0, 16);
  return x1 * y1 + UpperBits(s, middle, 16) +
         UpperBits(s, x0 * y1 + (middle & 0xffff), 16);
}

}  // namespace

WholeWords WholeWords::OfSeed(const Scope& s, const Expr& seed) {
  return {s, s.Cast(seed, kUint64)};
}

WholeWords WholeWords::Counting(const Scope& s, int64_t count) {
  return {s, s.Run<"arange">({}, {1, count + 1, 1, kUint64})};
}

WholeWords WholeWords::operator+(const WholeWords& other) const {
  return {s, words + other.words};
}

WholeWords WholeWords::operator+(uint64_t term) const {
  return {s, words + term};
}

WholeWords WholeWords::operator*(uint64_t factor) const {
  return {s, words * factor};
}

WholeWords WholeWords::Folded(int places) const {
  return {s, Xor(s, words, ShiftedRight(s, words, places))};
}

Expr WholeWords::Top(int bits, DLDataType dtype) const {
  return s.Cast(ShiftedRight(s, words, 64 - bits), dtype);
}

Expr WholeWords::HighProduct(uint64_t factor) const {
  constexpr uint64_t kLow = 0xffffffff;
  const auto upper = [&](const Expr& x) { return ShiftedRight(s, x, 32); };
  const Expr x0 = words & kLow;
  const Expr x1 = upper(words);
  const Expr middle = x1 * (factor & kLow) + upper(x0 * (factor & kLow));
  return x1 * (factor >> 32) + upper(middle) +
         upper(x0 * (factor >> 32) + (middle & kLow));
}

SplitWords SplitWords::OfSeed(const Scope& s, const Expr& seed) {
  if (seed.rank() != 0) {
    return {s, s.Run<"select">({seed}, {0, 0}),
            s.Run<"select">({seed}, {0, 1})};
  }
  const int places = seed.dtype() == kInt32 ? 31 : 32;
  return {s, s.Cast(seed, kInt32),
          s.Cast(ShiftedRight(s, seed, places), kInt32)};
}

SplitWords SplitWords::Counting(const Scope& s, int64_t count) {
  return {s, s.Run<"arange">({}, {1, count + 1, 1, kInt32}),
          s.Run<"zeros">({}, {Ints(), kInt32})};
}

SplitWords SplitWords::operator+(const SplitWords& other) const {
  const Expr sum = low + other.low;
  return {s, sum, high + other.high + CarryOf(s, sum, low)};
}

SplitWords SplitWords::operator+(uint64_t term) const {
  return *this + SplitWords{s, LowHalf(term), LowHalf(term >> 32)};
}

SplitWords SplitWords::operator*(uint64_t factor) const {
  return {s, low * LowHalf(factor),
          HighHalfOfProduct(s, low, LowHalf(factor)) +
              low * LowHalf(factor >> 32) + high * LowHalf(factor)};
}

SplitWords SplitWords::Folded(int places) const {
  const Expr shifted =
      UpperBits(s, low, places) + ShiftedLeft(s, high, 32 - places);
  return {s, Xor(s, low, shifted), Xor(s, high, UpperBits(s, high, places))};
}

// More than 24 bits are joined from pieces that float32 holds exactly.
Expr SplitWords::Top(int bits, DLDataType dtype) const {
  if (bits <= 24) return s.Cast(UpperBits(s, high, 32 - bits), dtype);
  const Expr next = ShiftedLeft(s, high & 0xff, 16) + UpperBits(s, low, 16);
  const Expr last = UpperBits(s, low & 0xffff, 64 - bits);
  return (Top(24, dtype) * 0x1p24 + s.Cast(next, dtype)) *
             std::ldexp(1, bits - 48) +
         s.Cast(last, dtype);
}

Expr SplitWords::HighProduct(uint64_t factor) const {
  if (factor >> 32 != 0) return high;
  const Expr middle = high * LowHalf(factor);
  const Expr sum = middle + HighHalfOfProduct(s, low, LowHalf(factor));
  return HighHalfOfProduct(s, high, LowHalf(factor)) + CarryOf(s, sum, middle);
}

}  // namespace tensorplug
