// Ops that move elements.

#include <algorithm>
#include <cstdlib>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

Value Arange(const Node& n) {
  const TpAttr& start = n.attrs[0];
  const TpAttr& step = n.attrs[2];
  const Value i =
      Iota(n.builder, {IndexDtype(n.result.size()), n.result.shape}, 0);
  if (start.kind == TP_FLOAT) {
    return Convert(i, n.target.is_tpu() ? kFloat32 : kFloat64) * step.f +
           start.f;
  }
  // An integer result wraps around.
  const DLDataType dtype =
      Is(n.result.dtype, kIntegers) ? n.result.dtype : kInt64;
  return Convert(i, dtype) * step.i + Number(n.builder, dtype, start.i);
}

Value Cut(const Node& n) {
  const Window window(n);
  return Reverse(Slice(n[0], window.start, window.shape, window.step),
                 window.reversed);
}

Value Update(const Node& n) {
  const Window window(n);
  if (std::ranges::count(window.shape, 0) > 0) return n[0];
  Value patch = Reverse(Fit(n[1], window.shape), window.reversed);
  if (patch.shape == n[0].shape) return patch;
  if (std::ranges::max(window.step) == 1) {
    return UpdateAt(n[0], patch, window.Starts(n[0]));
  }
  Shape gaps = window.step;
  for (int64_t& gap : gaps) --gap;
  const Value everywhere =
      BroadcastTo(Integer(n.builder, kBool, 1), patch.shape);
  const Value written = Pad(everywhere, window.start, gaps, n[0].shape);
  return Select(written, Pad(patch, window.start, gaps, n[0].shape), n[0]);
}

// Input 1 as positions along the axis in attribute 0.
Value Positions(const Node& n) {
  return FromStart(n[1], n[0].shape[n.attrs[0].i]);
}

Value Take(const Node& n) {
  if (n[0].size() == 0) return Zeros(n.builder, n.result);
  return Gather(n[0], Positions(n), n.attrs[0].i);
}

// `positions` lie on an axis of this length, and `turns` numbers them in order.
// Returns, for each position, the last turn that has that position.
Value LastTurns(const Value& positions, const Value& turns, int64_t length) {
  const int64_t count = positions.size();
  if (count <= length / count) {
    const Value same = Reshape(positions, {count, 1}) == positions;
    return Reduce("maximum", Select(same, turns, Like(turns, 0)), Shape{1});
  }
  const Value none = Zeros(*turns.builder, {turns.dtype, {length}});
  const std::string later = Combiner("maximum", turns);
  return Gather(Scatter(none, positions, turns, 0, later), positions, 0);
}

// A scatter writes in no fixed order, so all but the last write to each place
// are sent off the axis.
Value Put(const Node& n) {
  const int64_t count = n[1].size();
  if (count == 0) return n[0];
  const int64_t axis = n.attrs[0].i;
  const int64_t length = n[0].shape[axis];
  const Value positions = Reshape(Positions(n), {count});
  const Value turns = Iota(n.builder, {IndexDtype(count), {count}}, 0);
  const Value places = Select(LastTurns(positions, turns, length) == turns,
                              positions, Like(positions, length));
  return Scatter(n[0], Reshape(places, n[1].shape), n[2], axis,
                 Overwriter(n[0]));
}

Value ScatterAdd(const Node& n) {
  if (n[1].size() == 0) return n[0];
  const Value positions = Positions(n);
  return Scatter(n[0], positions, n[2], n.attrs[0].i, Combiner("add", n[0]));
}

Value PadAround(const Node& n) {
  const Value value = n.has(1) ? n[1] : Like(n[0], 0);
  if (n[0].size() == 0) return BroadcastTo(value, n.result.shape);
  return Emit("pad", {n[0], value}, n.result,
              Array("edge_padding_low", IntsOf(n.attrs[0])) + ", " +
                  Array("edge_padding_high", IntsOf(n.attrs[1])) + ", " +
                  Array("interior_padding", IntsOf(n.attrs[2])));
}

// XLA cannot bitcast to or from a complex number, so this goes through its real
// and imaginary parts.
Value Reinterpret(const Node& n) {
  Value x = Reshape(n[0], {n[0].size(), 1});
  if (Is(x.dtype, kComplexes)) x = Concat({Real(x), Imag(x)}, 1);
  const DLDataType part = PartOf(n.result.dtype);
  const int64_t ratio = part.bits / x.dtype.bits;
  x = Bitcast(ratio > 1 ? Reshape(x, {x.size() / ratio, ratio}) : x, part);
  if (part == n.result.dtype) return x;
  x = Reshape(x, {x.size()});
  const auto every_other = [&](int64_t first) {
    return Slice(x, Shape{first}, {n.result.size()}, Shape{2});
  };
  const Value real = every_other(0);
  return Complex(real, every_other(1));
}

constexpr Lowering kIndexing[] = {
    {"arange", kNumbers, Arange},
    {"reshape", kAnyDtype, [](const Node& n) { return n[0]; }},
    {"permute_dims", kAnyDtype,
     [](const Node& n) { return Transpose(n[0], IntsOf(n.attrs[0])); }},
    {"broadcast_to", kAnyDtype,
     [](const Node& n) { return BroadcastTo(n[0], n.result.shape); }},
    {"concat", kAnyDtype,
     [](const Node& n) { return Concat(n.inputs, n.attrs[0].i); }},
    {"slice", kAnyDtype, Cut},
    {"update", kAnyDtype, Update},
    {"take", kAnyDtype, Take},
    {"put", kAnyDtype, Put},
    Formula("scatter_add", kArithmetic, ScatterAdd),
    {"pad", kAnyDtype, PadAround},
    {"bitcast", kAnyDtype, Reinterpret},
};

}  // namespace

Window::Window(const Node& n) {
  for (int64_t axis = 0; axis < n[0].rank(); ++axis) {
    const int64_t first = IntsOf(n.attrs[0])[axis];
    const int64_t stop = std::max<int64_t>(IntsOf(n.attrs[1])[axis], -1);
    const int64_t by = IntsOf(n.attrs[2])[axis];
    const int64_t span = std::abs(stop - first);
    const int64_t length = span == 0 ? 0 : (span - 1) / std::abs(by) + 1;
    if (by < 0) reversed.push_back(axis);
    start.push_back(by < 0 ? first + (length - 1) * by : first);
    step.push_back(std::abs(by));
    shape.push_back(length);
  }
}

Values Window::Starts(const Value& x) const {
  Values starts;
  for (const int64_t first : start) {
    starts.push_back(Number(*x.builder, IndexDtype(x.size()), first));
  }
  return starts;
}

Value FromStart(const Value& indices, int64_t length) {
  const Value i = Convert(indices, IndexDtype(length));
  const Value from_end = i + length;
  return Select(i < 0, from_end, i);
}

std::span<const Lowering> IndexingLowerings() { return kIndexing; }

}  // namespace tp::tpu
