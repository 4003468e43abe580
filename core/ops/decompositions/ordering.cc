// Sorting and searching, in the order that core/ops/sorting.cc states.

#include <array>

#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {
namespace {

// Lines along the middle one of three axes, which are sorted by key and then by
// index. No two elements of a line have the same index.
struct Lines {
  // Puts in order each pair of elements whose places differ by the bits of
  // `mask`. An element whose partner would lie past the end stays.
  void Exchange(const Scope& s, const Expr& places, int64_t length,
                int64_t mask) {
    Expr partners = s.Run<"bitwise_xor">({places, mask});
    partners = s.Where(partners < length, partners, places);
    const Expr other_keys = s.Run<"take">({keys, partners}, {1});
    const Expr other_indices = s.Run<"take">({indices, partners}, {1});
    const Expr other_is_less =
        s.Where(other_keys == keys, other_indices < indices, other_keys < keys);
    const Expr swaps =
        other_is_less == Reshaped(s, places < partners, {length, 1});
    keys = s.Where(swaps, other_keys, keys);
    indices = s.Where(swaps, other_indices, indices);
  }

  Expr keys;
  Expr indices;
};

// Batcher's bitonic network. A NaN is sorted as an infinity, whose index is
// moved by the length so that it goes beyond the true infinities.
Expr Argsort(const Scope& s) {
  const Dims shape = Around(s.call.shape(), s.attr(0).i);
  const int64_t length = shape[1];
  const bool descends = s.attr(1).i != 0;
  const bool has_nan = CategoryOf(s.call.operands) == kFloats;
  const Expr places = s.Iota(length, s.call.dtype());
  Lines lines = {Reshaped(s, s.input(0), shape),
                 Reshaped(s, places, {1, length, 1})};
  if (descends) lines.keys = Reversed(s, lines.keys);
  if (has_nan) {
    const Expr is_number = IsNumber(lines.keys);
    lines.keys =
        s.Where(is_number, lines.keys, descends ? -kInfinity : kInfinity);
    const Expr lowered = lines.indices + -length;
    lines.indices = descends ? s.Where(is_number, lines.indices, lowered)
                             : s.Where(is_number, lowered, lines.indices);
  } else if (length == 1) {
    return s.Run<"zeros">({}, {Ints(s.call.shape()), s.call.dtype()});
  }
  for (int64_t run = 1; run < length; run *= 2) {
    lines.Exchange(s, places, length, 2 * run - 1);
    for (int64_t distance = run / 2; distance > 0; distance /= 2) {
      lines.Exchange(s, places, length, distance);
    }
  }
  Expr order = lines.indices;
  if (has_nan) order = s.Where(order < 0, order + length, order);
  return Reshaped(s, order, s.call.shape());
}

// What complex numbers are ordered by, from the least important key to the
// most: the imaginary part, the real part, and which of the two are NaN.
std::array<Expr, 3> KeysOf(const Scope& s, const Expr& z) {
  const Expr real = s.Run<"real">({z});
  const Expr imag = s.Run<"imag">({z});
  const auto is_nan = [&](const Expr& part) {
    return s.Cast(s.Run<"isnan">({part}), part.dtype());
  };
  return {imag, real, is_nan(real) * 2 + is_nan(imag)};
}

// A stable sort by each key in turn.
Expr ComplexArgsort(const Scope& s) {
  const auto sorted = [&](const Expr& key) {
    return s.Run<"argsort">({key}, {s.attr(0), s.attr(1)});
  };
  const auto taken = [&](const Expr& x, const Expr& order) {
    return s.Run<"take_along_axis">({x, order}, {s.attr(0)});
  };
  const auto [imag, real, nans] = KeysOf(s, s.input(0));
  Expr order = sorted(imag);
  for (const Expr& key : {real, nans}) {
    order = taken(order, sorted(taken(key, order)));
  }
  return order;
}

Expr Precedes(const Scope& s, const Expr& a, const Expr& b) {
  if (CategoryOf(a.dtype()) == kFloats) {
    return s.Where(IsNumber(b), a < b, IsNumber(a));
  }
  if (!IsComplex(a)) return a < b;
  const std::array<Expr, 3> left = KeysOf(s, a);
  const std::array<Expr, 3> right = KeysOf(s, b);
  Expr precedes = Precedes(s, left[0], right[0]);
  for (const size_t i : {1, 2}) {
    precedes = s.Where(Precedes(s, right[i], left[i]), false,
                       Precedes(s, left[i], right[i]) | precedes);
  }
  return precedes;
}

// A binary search for all the values at once. The op's row applies a sorter.
Expr Searchsorted(const Scope& s) {
  if (s.has(2)) return Declined();
  const bool is_left = std::string_view(s.attr(0).string) == "left";
  const Expr values = s.input(1);
  // A value belongs between `first` and `first + length`.
  Expr first = s.Run<"zeros">({}, {Ints(s.call.shape()), s.call.dtype()});
  for (int64_t length = s.input(0).dims()[0]; length > 0; length /= 2) {
    const Expr probe = s.Run<"take">({s.input(0), first + length / 2});
    const Expr later = first + (length - length / 2);
    first = is_left ? s.Where(Precedes(s, probe, values), later, first)
                    : s.Where(Precedes(s, values, probe), first, later);
  }
  return first;
}

constexpr Row kOrderingRows[] = {
    {"argsort", kOrdered, UnlessEmpty<Argsort>},
    {"argsort", kComplexes, UnlessEmpty<ComplexArgsort>},
    {"searchsorted", kAnyDtype, UnlessEmpty<Searchsorted>},
};

}  // namespace

Rows Ordering() { return kOrderingRows; }

}  // namespace tensorplug::decompositions
