// Tensors of 64-bit words, for the random generator. Both kinds give the same
// bits, and their arithmetic wraps around.

#pragma once

#include "core/ops/expr.h"

namespace tensorplug {

// A word is a uint64.
struct WholeWords {
  static WholeWords OfSeed(const Scope& s, const Expr& seed);
  // 1, 2, ..., count.
  static WholeWords Counting(const Scope& s, int64_t count);

  WholeWords operator+(const WholeWords& other) const;
  WholeWords operator+(uint64_t term) const;
  WholeWords operator*(uint64_t factor) const;
  // x ^ (x >> places), for fewer than 32 places.
  WholeWords Folded(int places) const;
  // The number that the top `bits` bits make, as a float.
  Expr Top(int bits, DLDataType dtype) const;
  // The high 64 bits of the product.
  Expr HighProduct(uint64_t factor) const;

  const Scope& s;
  Expr words;
};

// A word is two int32, which is all that many chips hold.
struct SplitWords {
  // `seed` has rank 0, or is the two halves.
  static SplitWords OfSeed(const Scope& s, const Expr& seed);
  static SplitWords Counting(const Scope& s, int64_t count);

  SplitWords operator+(const SplitWords& other) const;
  SplitWords operator+(uint64_t term) const;
  SplitWords operator*(uint64_t factor) const;
  SplitWords Folded(int places) const;
  Expr Top(int bits, DLDataType dtype) const;
  // For a factor of at most 2^32. The result has the bits of a uint32.
  Expr HighProduct(uint64_t factor) const;

  const Scope& s;
  Expr low;
  Expr high;
};

// The int32 with the low 32 bits of `word`.
constexpr int LowHalf(uint64_t word) { return static_cast<int32_t>(word); }

}  // namespace tensorplug
