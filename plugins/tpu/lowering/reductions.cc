// Ops that combine the elements along an axis.

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

Value Along(std::string_view op, const Node& n) {
  return Reduce(op, n[0], IntsOf(n.attrs[0]));
}

Value Search(std::string_view op, const Node& n) {
  const bool flat = n.attrs[0].kind == TP_NONE;
  const Value x = flat ? Reshape(n[0], {n[0].size()}) : n[0];
  const int64_t axis = flat ? 0 : n.attrs[0].i;
  const Value i = Iota(n.builder, {IndexDtype(x.shape[axis]), x.shape}, axis);
  Shape shape = x.shape;
  shape.erase(shape.begin() + axis);
  return n.builder.Emit("stablehlo.reduce",
                        {x, i, Identity(op, x), Identity("minimum", i)},
                        {{x.dtype, shape}, {i.dtype, shape}},
                        Array("dimensions", {&axis, 1}), Searcher(op, x, i))[1];
}

// A window as long as the axis, which XLA turns into a tree of partial results.
Value Accumulate(std::string_view op, const Node& n) {
  const Value& x = n[0];
  const Value start = Identity(op, x);
  if (x.size() == 0) return BroadcastTo(start, n.result.shape);
  const int64_t axis = n.attrs[0].i;
  Shape window(x.rank(), 1);
  window[axis] = x.shape[axis];
  Shape sides(2 * x.rank(), 0);
  sides[2 * axis] = n.result.shape[axis] - 1;
  return Emit(
      "reduce_window", {x, start}, {x.dtype, n.result.shape},
      Array("window_dimensions", window) + ", " + PaddingAttribute(sides),
      Combiner(op, x));
}

// `kind` is StableHLO's, whose transforms work on the last axis and divide by
// the length on the way back.
Value Fourier(std::string_view kind, const Node& n) {
  if (n[0].size() == 0) return Zeros(n.builder, n.result);
  const int64_t length = n.attrs[0].i;
  const int64_t axis = n.attrs[1].i;
  const std::string_view norm = n.attrs[2].string;
  Shape swap = Axes(n[0].rank());
  std::swap(swap[axis], swap.back());
  Value x = Transpose(n[0], swap);
  Shape shape = x.shape;
  const int64_t terms = kind == "IRFFT" ? length / 2 + 1 : length;
  const Shape zeros(shape.size(), 0);
  shape.back() = terms;
  x = terms < x.shape.back() ? Slice(x, zeros, shape, Shape(shape.size(), 1))
                             : Pad(x, zeros, zeros, shape);
  shape.back() = n.result.shape[axis];
  Value y = Emit("fft", {x}, {n.result.dtype, shape},
                 fmt::format("fft_type = #stablehlo<fft_type {}>, {}", kind,
                             Array("fft_length", {&length, 1})));
  if (norm != "backward") {
    const double factor = norm == "ortho" ? std::sqrt(length) : length;
    y = y * (kind.starts_with('I') ? factor : 1 / factor);
  }
  return Transpose(y, swap);
}

constexpr Lowering kReductions[] = {
    Formula("sum", kArithmetic, [](const Node& n) { return Along("add", n); }),
    Formula("prod", kArithmetic,
            [](const Node& n) { return Along("multiply", n); }),
    Formula("cumulative_sum", kArithmetic,
            [](const Node& n) { return Accumulate("add", n); }),
    Formula("cumulative_prod", kArithmetic,
            [](const Node& n) { return Accumulate("multiply", n); }),
    {"max", kOrdered, [](const Node& n) { return Along("maximum", n); }},
    {"min", kOrdered, [](const Node& n) { return Along("minimum", n); }},
    {"argmax", kOrdered, [](const Node& n) { return Search("maximum", n); }},
    {"argmin", kOrdered, [](const Node& n) { return Search("minimum", n); }},
    {"fft.fft", kComplexes, [](const Node& n) { return Fourier("FFT", n); }},
    {"fft.ifft", kComplexes, [](const Node& n) { return Fourier("IFFT", n); }},
    {"fft.rfft", kFloats, [](const Node& n) { return Fourier("RFFT", n); }},
    {"fft.irfft", kComplexes,
     [](const Node& n) { return Fourier("IRFFT", n); }},
};

}  // namespace

std::span<const Lowering> ReductionLowerings() { return kReductions; }

}  // namespace tp::tpu
