// Ops that multiply matrices, and convolution.

#include "plugins/tpu/lowering/products.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

// The dtype that XLA is to give for sums of products. Halves are summed in
// float32, and stay in that dtype if `wide` asks for it, as int8 does in int32.
DLDataType SumDtype(const Target& target, DLDataType dtype, bool wide) {
  if (wide && dtype == kDtypeOf<int8_t>) return kInt32;
  // A GPU sums in float32 in any case, and is faster if it rounds at once.
  return IsHalf(dtype) && (wide || target.platform != "cuda") ? kFloat32
                                                              : dtype;
}

std::string PrecisionAttribute(const Target& target, DLDataType dtype) {
  return fmt::format(
      "precision_config = [#stablehlo<precision {0}>, #stablehlo<precision "
      "{0}>]",
      IsHalf(dtype) && target.platform == "cuda" ? "DEFAULT"
                                                 : target.precision);
}

Value WithBatch(const Value& x, Shape batch) {
  batch.insert(batch.end(), x.shape.end() - 2, x.shape.end());
  return BroadcastTo(x, batch);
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

Value WideMatmul(const Node& n) {
  if (n[0].size() == 0) return Zeros(n.builder, n.result);
  // Of the integers, chips multiply only int8 as it is.
  const bool as_given = SumDtype(n.target, n[0].dtype, true) == n.result.dtype;
  const DLDataType dtype = as_given ? n[0].dtype : n.result.dtype;
  return Product(n.target, Convert(n[0], dtype), Convert(n[1], dtype), true);
}

// The weights stay packed between runs. Were the op decomposed, the runtime
// would unpack captured ones once, and keep them as floats.
Value QuantizedMatmul(const Node& n) {
  if (n[0].size() == 0) return Zeros(n.builder, n.result);
  const int64_t rows = n[1].shape[0];
  const int64_t columns = n[0].shape.back();
  const int64_t groups = n[2].shape[1];
  Value levels = n[1];
  if (n.attrs[0].i == 4) {
    const Value bytes = Reshape(levels, {rows, columns / 2, 1});
    const Value shifts = Iota(n.builder, {bytes.dtype, {2}}, 0) * 4;
    levels = Map("shift_right_logical", bytes, shifts) & 15;
  }
  levels = Reshape(levels, {rows, groups, columns / groups});
  const Value scaled =
      Convert(levels, n[0].dtype) * Reshape(n[2], {rows, groups, 1});
  const Value weights = scaled + Reshape(n[3], {rows, groups, 1});
  return Product(n.target, n[0],
                 Transpose(Reshape(weights, {rows, columns}), Shape{1, 0}),
                 false);
}

// The input of a convolution, with the padding and the dilation that the
// convolution still has to apply. XLA can give wrong sums for negative padding,
// so an axis that has any is padded and dilated here instead.
struct Image {
  explicit Image(const Node& n)
      : sides(IntsOf(n.attrs[1]).begin(), IntsOf(n.attrs[1]).end()),
        spacing(IntsOf(n.attrs[4]).begin(), IntsOf(n.attrs[4]).end()),
        x(n[0]) {
    Shape before(x.rank(), 0);
    Shape between = before;
    Shape shape = x.shape;
    for (size_t i = 0; i < spacing.size(); ++i) {
      if (std::min(sides[2 * i], sides[2 * i + 1]) >= 0) continue;
      before[i + 2] = std::exchange(sides[2 * i], 0);
      between[i + 2] = std::exchange(spacing[i], 1) - 1;
      shape[i + 2] += (shape[i + 2] - 1) * between[i + 2] + before[i + 2] +
                      std::exchange(sides[2 * i + 1], 0);
    }
    x = Pad(x, before, between, shape);
  }

  Shape sides, spacing;
  Value x;
};

// Whether a GPU would get a convolution of halves wrong.
bool NeedsFloat32OnGpu(const Node& n) {
  // Some of cuDNN's kernels for float16 turn -inf into 0.
  if (n[0].dtype.code != kDLBfloat) return n[0].dtype == kFloat16;
  // XLA may make it a product with a vector, and round each term.
  const int64_t channels = n[1].shape[0];
  if (channels == 1 || n[1].size() == channels || n.result.size() == channels)
    return true;
  // With groups or a dilated input, it is rounded before its bias is added.
  return n.has(2) && (n.attrs[3].i != 1 ||
                      std::ranges::any_of(IntsOf(n.attrs[4]), [](int64_t step) {
                        return step != 1;
                      }));
}

Value Convolve(const Node& n) {
  const int64_t rank = n[0].rank() - 2;
  const bool on_gpu = n.target.platform == "cuda";
  if (rank > 3 && on_gpu) {
    throw Error(TP_DECLINED, "a GPU convolves over at most three axes");
  }
  const bool widens = on_gpu && NeedsFloat32OnGpu(n);
  const DLDataType dtype = widens ? kFloat32 : n[0].dtype;
  const Type sums = {SumDtype(n.target, dtype, false), n.result.shape};
  Value y;
  if (n[0].size() == 0) {
    y = Zeros(n.builder, sums);
  } else {
    Image image(n);
    // The widened operands are multiplied in TF32, which holds halves exactly.
    // XLA would narrow them again if it could see that they were halves.
    if (widens) image.x = Hidden(Convert(image.x, dtype));
    y = Emit("convolution", {image.x, Convert(n[1], dtype)}, sums,
             fmt::format(
                 "dimension_numbers = #stablehlo.conv<[b, f, {0}]x[o, i, "
                 "{0}]->[b, f, "
                 "{0}]>, {1}, {2}, {3}, {4}, feature_group_count = {5} : i64, "
                 "batch_group_count = 1 : i64, {6}",
                 List(Axes(rank)), Array("window_strides", IntsOf(n.attrs[0])),
                 PaddingAttribute(image.sides),
                 Array("rhs_dilation", IntsOf(n.attrs[2])),
                 Array("lhs_dilation", image.spacing), n.attrs[3].i,
                 PrecisionAttribute(n.target, n[0].dtype)));
  }
  if (!n.has(2)) return y;
  Shape by_channel(rank + 1, 1);
  by_channel[0] = n[2].size();
  return y + Reshape(Convert(n[2], y.dtype), by_channel);
}

constexpr Lowering kProducts[] = {
    {"matmul", kArithmetic, Matmul},
    {"wide_matmul", kReals, WideMatmul},
    Formula("nn.quantized_matmul", kFloats, QuantizedMatmul),
    {"nn.conv", kFloats, Convolve},
};

}  // namespace

Value Product(const Target& target, Value a, Value b, bool wide) {
  // Where only one side has a batch, its axes are just more rows or columns.
  Shape batch;
  if (a.rank() > 1 && b.rank() > 2) {
    batch = Broadcast(Ints(a.shape).first(a.rank() - 2),
                      Ints(b.shape).first(b.rank() - 2));
    a = WithBatch(a, batch);
    // Along the last axes of the batch, `b` may have only one matrix. Those
    // axes of `a` are then rows too.
    Shape shape = b.shape;
    while (shape.size() > 2 && shape.end()[-3] == 1) {
      shape.erase(shape.end() - 3);
      batch.pop_back();
    }
    if (shape.size() == 2) batch.clear();
    b = WithBatch(Reshape(b, shape), batch);
  }
  const int64_t summed = std::max<int64_t>(b.rank() - 2, 0);
  Shape shape(a.shape.begin(), a.shape.end() - 1);
  for (int64_t axis = std::ssize(batch); axis < b.rank(); ++axis) {
    if (axis != summed) shape.push_back(b.shape[axis]);
  }
  // XLA may turn a product with a vector into a sum of products, which it
  // rounds to the dtype of the result one by one.
  const auto is_vector = [&](const Value& x) {
    const Type matrix = {x.dtype,
                         {x.shape.begin() + std::ssize(batch), x.shape.end()}};
    return matrix.size() == a.shape.back();
  };
  wide |= IsHalf(a.dtype) && (is_vector(a) || is_vector(b));
  return Emit(
      "dot_general", {a, b}, {SumDtype(target, a.dtype, wide), shape},
      fmt::format("dot_dimension_numbers = #stablehlo.dot<"
                  "lhs_batching_dimensions = [{0}], rhs_batching_dimensions = "
                  "[{0}], lhs_contracting_dimensions = [{1}], "
                  "rhs_contracting_dimensions = [{2}]>, {3}",
                  List(Axes(std::ssize(batch))), a.rank() - 1, summed,
                  PrecisionAttribute(target, a.dtype)));
}

std::span<const Lowering> ProductLowerings() { return kProducts; }

}  // namespace tp::tpu
