// Copies of a tensor in which some elements are replaced. They only move
// elements, and so serve every dtype.

#include <bit>

#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {
namespace {

Expr Copy(const Scope& s) {
  return s.Run<"astype">({s.input(0)}, {s.call.dtype()});
}

// The places start, start + step, ... along an axis.
struct Stripe {
  int64_t stop() const { return start + (count - 1) * step + 1; }

  int64_t start;
  int64_t count;
  int64_t step;
};

Expr Joined(const Scope& s, const std::vector<Expr>& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0]
                           : s.Run(BuiltIn<"concat">(), parts, {axis});
}

// x[start:stop] along `axis`, with `part` in the places of the stripe. Each
// element of `part` but the last is followed by a gap that comes from `x`.
Expr Interleaved(const Scope& s, const Expr& x, const Expr& part, int64_t axis,
                 const Stripe& stripe) {
  if (stripe.step == 1 || !x.present()) return part;
  const int64_t gaps = stripe.count - 1;
  const Dims lines = Around(x.dims(), axis);
  const Expr old =
      Reshaped(s, s.Between(x, axis, stripe.start, stripe.stop() - 1),
               {lines[0], gaps, stripe.step, lines[2]});
  const Expr heads = Reshaped(s, s.Between(part, axis, 0, gaps),
                              {lines[0], gaps, 1, lines[2]});
  Dims shape = ToDims(x.dims());
  shape[axis] = gaps * stripe.step;
  return Joined(
      s,
      {Reshaped(s, Joined(s, {heads, s.Between(old, 2, 1)}, 2), shape),
       s.Between(part, axis, gaps)},
      axis);
}

// `x` with `value` over the stripes of the axes from `axis` on.
Expr Replaced(const Scope& s, const Expr& x, const Expr& value,
              std::span<const Stripe> stripes, int64_t axis) {
  const Ints shape = s.call.shape();
  const auto next_cut = [&](int64_t from) {
    while (from < std::ssize(shape) && stripes[from].count == shape[from]) {
      ++from;
    }
    return from;
  };
  axis = next_cut(axis);
  if (axis == std::ssize(shape)) return value;
  const Stripe& stripe = stripes[axis];
  Expr part = value;
  if (next_cut(axis + 1) < std::ssize(shape)) {
    AxisRange range(axis, stripe.start, stripe.stop());
    range.step.back() = stripe.step;
    part = Replaced(s,
                    s.Run<"slice">({x}, {Ints(range.start), Ints(range.stop),
                                         Ints(range.step)}),
                    value, stripes, axis + 1);
  }
  std::vector<Expr> parts;
  if (stripe.start > 0) parts.push_back(s.Between(x, axis, 0, stripe.start));
  parts.push_back(Interleaved(s, x, part, axis, stripe));
  if (stripe.stop() < shape[axis]) {
    parts.push_back(s.Between(x, axis, stripe.stop()));
  }
  return Joined(s, parts, axis);
}

// Cuts x around the slice, and joins the pieces to the value. The op's row
// serves a strided device, which writes in place.
Expr Update(const Scope& s) {
  if (s.device->strided()) return Declined();
  std::vector<Stripe> stripes;
  Dims region;
  Dims backwards;
  for (size_t axis = 0; axis < s.call.shape().size(); ++axis) {
    const int64_t start = IntsOf(s.call.attrs[0])[axis];
    const int64_t stop = std::max<int64_t>(IntsOf(s.call.attrs[1])[axis], -1);
    const int64_t step = IntsOf(s.call.attrs[2])[axis];
    if (start == stop) return Unchanged(s);
    const int64_t count = (std::abs(stop - start) - 1) / std::abs(step) + 1;
    stripes.push_back(
        {std::min(start, start + (count - 1) * step), count, std::abs(step)});
    region.push_back(count);
    if (step < 0) backwards.push_back(static_cast<int64_t>(axis));
  }
  Expr value = s.input(1);
  if (!std::ranges::equal(value.dims(), region)) {
    value = s.Run<"broadcast_to">({value}, {Ints(region)});
  }
  if (!backwards.empty()) value = s.Run<"flip">({value}, {Ints(backwards)});
  return Replaced(s, s.input(0), value, stripes, 0);
}

// For each of `length` places, 1 + the last position in `places` that names it,
// or 0 if none does. That 1-based position is called a turn. Only scatter_add
// is at hand, which cannot find a maximum. So turns are eliminated from the
// highest bit down: a turn is dropped if a rival for its place has a bit that
// it lacks.
Expr LastTurns(const Scope& s, const Expr& places, int64_t count,
               int64_t length) {
  const Expr zeros = s.Run<"zeros">({}, {length, places.dtype()});
  const auto totals = [&](const Expr& terms) {
    return s.Run<"scatter_add">({zeros, places, terms});
  };
  Expr turns = s.Run<"arange">({}, {1, count + 1, 1, places.dtype()});
  const auto first = std::bit_floor(static_cast<uint64_t>(count));
  for (uint64_t bit = count > 1 ? first : 0; bit > 0; bit /= 2) {
    const Expr has_bit = 0 < (turns & bit);
    const Expr rivals =
        s.Run<"take">({totals(s.Cast(has_bit, places.dtype())), places});
    turns = s.Where(has_bit | (rivals == 0), turns, 0);
  }
  return totals(turns);
}

Expr Put(const Scope& s) {
  const int64_t axis = s.attr(0).i;
  const Ints shape = s.call.shape();
  const Ints given = s.input(1).dims();
  const int64_t count = CountOf(given);
  if (count == 0) return Unchanged(s);
  const Dims lines = Around(shape, axis);
  const int64_t length = lines[1];

  // `take` checks the indices. They lie along `axis`, so that an error names
  // it.
  Dims along(axis, 1);
  along.push_back(length);
  const Expr line = Reshaped(s, s.Iota(length, kInt64), along);
  const Expr places = s.Flat(s.Run<"take">({line, s.Flat(s.input(1))}, {axis}));

  Expr turns;
  Expr values = s.input(2);
  if (CountOf(values.dims()) == 1) {
    turns = s.Run<"scatter_add">({s.Flat(line) * 0, places, 1});
    values = Reshaped(s, values, {});
  } else {
    turns = LastTurns(s, places, count, length);
    Dims taken = ToDims(shape);
    taken.insert(taken.erase(taken.begin() + axis), given.begin(), given.end());
    if (!std::ranges::equal(values.dims(), taken)) {
      values = s.Run<"broadcast_to">({values}, {Ints(taken)});
    }
    values = s.Run<"take">(
        {Reshaped(s, values, {lines[0], count, lines[2]}), turns + -1}, {1});
  }
  const Expr stays = Reshaped(s, turns == 0, {length, 1});
  return Reshaped(s, s.Where(stays, Reshaped(s, s.input(0), lines), values),
                  s.call.shape());
}

constexpr Row kWriteRows[] = {
    {"copy", kAnyDtype, Copy},
    {"update", kAnyDtype, Update},
    {"put", kAnyDtype, Put},
};

}  // namespace

Rows Writes() { return kWriteRows; }

}  // namespace tensorplug::decompositions
