// Ops that multiply matrices.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

bool IsHalf(DLDataType dtype) { return Is(dtype, kFloats) && dtype.bits == 16; }

// As `matmul`, of operands with elements. Halves are summed in float32, and the
// result stays in that dtype if `wide` asks for it.
Value Product(const Target& target, Value a, Value b, bool wide) {
  // Where only one side has a batch, its axes are just more rows or columns.
  Shape batch;
  if (a.rank() > 1 && b.rank() > 2) {
    batch = Broadcast(Ints(a.shape).first(a.rank() - 2),
                      Ints(b.shape).first(b.rank() - 2));
    for (Value* side : {&a, &b}) {
      Shape shape = batch;
      shape.insert(shape.end(), side->shape.end() - 2, side->shape.end());
      *side = BroadcastTo(*side, shape);
    }
  }
  const int64_t summed = std::max<int64_t>(b.rank() - 2, 0);
  Type result = {a.dtype, {a.shape.begin(), a.shape.end() - 1}};
  for (int64_t axis = std::ssize(batch); axis < b.rank(); ++axis) {
    if (axis != summed) result.shape.push_back(b.shape[axis]);
  }
  // A GPU sums in float32 in any case, and is faster if it rounds at once.
  if (IsHalf(a.dtype) && (wide || target.platform != "cuda")) {
    result.dtype = kFloat32;
  }
  return Emit(
      "dot_general", {a, b}, result,
      fmt::format("dot_dimension_numbers = #stablehlo.dot<"
                  "lhs_batching_dimensions = [{0}], rhs_batching_dimensions = "
                  "[{0}], lhs_contracting_dimensions = [{1}], "
                  "rhs_contracting_dimensions = [{2}]>, precision_config = "
                  "[#stablehlo<precision {3}>, #stablehlo<precision {3}>]",
                  List(Axes(std::ssize(batch))), a.rank() - 1, summed,
                  IsHalf(a.dtype) && target.platform == "cuda"
                      ? "DEFAULT"
                      : target.precision));
}

Value Matmul(const Node& n) {
  if (n.target.is_tpu() && Is(n[0].dtype, kIntegers) && n[0].dtype.bits == 64) {
    throw Error(TP_DECLINED, "a TPU has no product of 64-bit integer matrices");
  }
  if (n[0].size() == 0) return Zeros(n.builder, n.result);
  // Bools are counted.
  const DLDataType dtype = n[0].dtype == kBool ? kInt32 : n[0].dtype;
  return Product(n.target, Convert(n[0], dtype), Convert(n[1], dtype), false);
}

Value Softmax(const Value& x) {
  const auto over_rows = [&](std::string_view op, const Value& y) {
    Shape column = y.shape;
    column.back() = 1;
    return Reshape(Reduce(op, y, Axes(1, y.rank() - 1)), column);
  };
  const Value e = Map("exponential", x - over_rows("maximum", x));
  return e / over_rows("add", e);
}

// The op's decomposition would multiply halves as float32, which takes a GPU
// many times as long.
Value Attention(const Node& n) {
  if (n[1].shape[n[1].rank() - 2] == 0) return Zeros(n.builder, n.result);
  if (n[0].size() == 0) throw Error(TP_DECLINED, "its queries have no width");
  Shape swap = Axes(n[1].rank());
  std::swap(swap[swap.size() - 2], swap.back());
  Value scores =
      Product(n.target, n[0], Transpose(n[1], swap), true) * n.attrs[0].f;
  if (n.attrs[1].i != 0) {
    const Type square = {kInt32, {scores.shape.end() - 2, scores.shape.end()}};
    const Value past = Iota(n.builder, square, 1) <= Iota(n.builder, square, 0);
    scores = Select(past, scores, Like(scores, -HUGE_VAL));
  }
  if (n.has(3)) scores = Select(n[3], scores, Like(scores, -HUGE_VAL));
  Value weights = Softmax(scores);
  // A row with nothing to attend to has come out as NaN.
  if (n.has(3))
    weights = Select(scores == -HUGE_VAL, Like(weights, 0), weights);
  return Product(n.target, Convert(weights, n[2].dtype), n[2], false);
}

constexpr Lowering kProducts[] = {
    {"matmul", kArithmetic, Matmul},
    {"nn.attention", kFloats, Attention},
};

}  // namespace

std::span<const Lowering> ProductLowerings() { return kProducts; }

}  // namespace tp::tpu
