// Ops that put elements in order, or find their places in one.

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <utility>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

// NumPy's order, in which NaN is the greatest.
Value Precedes(const Value& a, const Value& b) {
  Value less = a < b;
  if (!Is(a.dtype, kFloats)) return less;
  const Value a_is_number = a == a;  // NOLINT(misc-redundant-expression)
  return less | (a_is_number & IsNan(b));
}

Value Argsort(const Node& n) {
  const int64_t axis = n.attrs[0].i;
  const bool descending = n.attrs[1].i != 0;
  const Value& x = n[0];
  const Value i = Iota(n.builder, {IndexDtype(x.shape[axis]), x.shape}, axis);
  const std::string comparator = n.builder.Region(
      {x.dtype, x.dtype, i.dtype, i.dtype}, [&](const Values& v) -> Values {
        return {descending ? Precedes(v[1], v[0]) : Precedes(v[0], v[1])};
      });
  return n.builder.Emit(
      "stablehlo.sort", {x, i}, {x, i},
      fmt::format("dimension = {} : i64, is_stable = true", axis),
      comparator)[1];
}

// Counts the elements that come before each value, one bit at a time.
Value SearchSorted(const Node& n) {
  if (n.has(2)) throw Error(TP_DECLINED, "it has no lowering with a sorter");
  const bool left = std::string_view(n.attrs[0].string) == "left";
  const int64_t length = n[0].size();
  Value count = Zeros(n.builder, {IndexDtype(length), n[1].shape});
  for (auto bit = std::bit_floor<uint64_t>(length); bit > 0; bit /= 2) {
    const Value more = count + bit;
    const Value element = Gather(n[0], more - 1, 0);
    const Value before =
        left ? Precedes(element, n[1]) : ~Precedes(n[1], element);
    count = Select((more <= length) & before, more, count);
  }
  return count;
}

// Keys that are greatest for the elements that top_k must pick. XLA orders
// floats by their bits, so without these -0 would differ from 0, and a NaN with
// its sign bit set would be the least.
Value TopKeys(const Value& x, bool largest) {
  if (!Is(x.dtype, kFloats)) {
    return Convert(largest ? x : ~x, x.dtype == kBool ? kInt32 : x.dtype);
  }
  const Value wide = Widen(x);
  const DLDataType word = {kDLInt, wide.dtype.bits, 1};
  Value bits = Bitcast(wide, word);
  bits = Select(wide == 0, Like(bits, 0), bits);
  bits = Select(IsNan(wide), Bitcast(Like(wide, NAN), word), bits);
  return Bitcast(largest ? bits : bits ^ Identity("maximum", bits), wide.dtype);
}

Values TopK(const Node& n) {
  const int64_t k = n.attrs[0].i;
  Shape swap = Axes(n[0].rank());
  std::swap(swap[n.attrs[1].i], swap.back());
  const Value x = Transpose(n[0], swap);
  const int64_t length = x.shape.back();
  if (IndexDtype(length) != kInt32) {
    throw Error(TP_DECLINED, "XLA's top_k has indices of 32 bits");
  }
  const int64_t rows = x.size() / length;
  const Value keys = TopKeys(Reshape(x, {rows, length}),
                             std::string_view(n.attrs[2].string) == "largest");
  const Value indices = n.builder.Emit(
      "chlo.top_k", {keys}, {{keys.dtype, {rows, k}}, {kInt32, {rows, k}}},
      fmt::format("k = {} : i64", k))[1];
  const Value row = Iota(n.builder, {IndexDtype(x.size()), {rows, k}}, 0);
  const Value places = row * length + Convert(indices, row.dtype);
  Shape shape = x.shape;
  shape.back() = k;
  Values results = {Gather(Reshape(x, {x.size()}), places, 0),
                    Convert(indices, kInt64)};
  for (Value& y : results) y = Transpose(Reshape(y, shape), swap);
  return results;
}

constexpr Lowering kSorting[] = {
    {"argsort", kOrdered, Argsort},
    {"searchsorted", kOrdered, SearchSorted},
    {.op = "top_k", .accepts = kOrdered, .lower_all = TopK},
};

}  // namespace

std::span<const Lowering> SortingLowerings() { return kSorting; }

}  // namespace tp::tpu
