#include "plugins/tpu/lowering/stablehlo.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include "plugins/tpu/lowering/dtypes.h"

namespace tp::tpu {
namespace {

int KindOf(DLDataType dtype) {
  switch (dtype.code) {
    case kDLBool:
      return kBools;
    case kDLInt:
      return kSigned;
    case kDLUInt:
      return kUnsigned;
    case kDLFloat:
    case kDLBfloat:
      return kFloats;
    case kDLComplex:
      return kComplexes;
    default:
      return kFloat8s;
  }
}

template <typename T>
T Read(const void* element, size_t bytes = sizeof(T)) {
  T value{};
  std::memcpy(&value, element, bytes);
  return value;
}

// Readable where that is exact, and otherwise the bytes.
std::string LiteralText(DLDataType dtype, const void* element) {
  const size_t bytes = dtype.bits / 8;
  if (dtype == kBool) return Read<uint8_t>(element) != 0 ? "true" : "false";
  if (Is(dtype, kIntegers)) {
    const auto bits = Read<uint64_t>(element, bytes);
    if (Is(dtype, kUnsigned)) return std::to_string(bits);
    const int spare = 64 - dtype.bits;
    return std::to_string(static_cast<int64_t>(bits << spare) >> spare);
  }
  if (dtype == kFloat32 && std::isfinite(Read<float>(element))) {
    return fmt::format("{:.8e}", Read<float>(element));
  }
  if (dtype == kFloat64 && std::isfinite(Read<double>(element))) {
    return fmt::format("{:.16e}", Read<double>(element));
  }
  std::string text = "\"0x";
  for (size_t i = 0; i < bytes; ++i) {
    text += fmt::format("{:02X}", static_cast<const uint8_t*>(element)[i]);
  }
  return text + '"';
}

Value EmitBroadcasting(std::string_view op, const Values& inputs,
                       DLDataType dtype, std::string_view attrs = "") {
  Shape shape;
  for (const Value& input : inputs) shape = Broadcast(shape, input.shape);
  Values full;
  for (const Value& input : inputs) full.push_back(BroadcastTo(input, shape));
  return Emit(op, full, {dtype, shape}, attrs);
}

// The slices of x at some indices along an axis, as one tensor.
struct Slices {
  Slices(const Value& x, const Value& indices, int64_t axis) : shape(x.shape) {
    shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(),
                 indices.shape.end());
    others = Axes(std::ssize(shape));
    others.erase(others.begin() + axis, others.begin() + axis + indices.rank());
  }

  Shape shape;
  Shape others;  // The axes that do not come from the indices.
};

}  // namespace

bool Is(DLDataType dtype, Kinds kinds) { return (KindOf(dtype) & kinds) != 0; }

DLDataType PartOf(DLDataType dtype) {
  if (!Is(dtype, kComplexes)) return dtype;
  return dtype.bits == 128 ? kFloat64 : kFloat32;
}

DLDataType IndexDtype(int64_t length) {
  return length <= std::numeric_limits<int32_t>::max() ? kInt32 : kInt64;
}

Shape Axes(int64_t count, int64_t first) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::string Array(std::string_view name, Ints values) {
  return fmt::format("{} = array<i64{}{}>", name, values.empty() ? "" : ": ",
                     List(values));
}

std::string PaddingAttribute(Ints sides) {
  std::string pairs;
  for (size_t i = 0; i < sides.size(); i += 2) {
    pairs +=
        fmt::format("{}[{}]", i > 0 ? ", " : "", List(sides.subspan(i, 2)));
  }
  return fmt::format("padding = dense<[{}]> : tensor<{}x2xi64>", pairs,
                     sides.size() / 2);
}

Value Emit(std::string_view op, const Values& inputs, Type result,
           std::string_view attrs, std::string_view region) {
  const bool has_dialect = op.find('.') != std::string_view::npos;
  return inputs[0].builder->Emit(
      fmt::format("{}{}", has_dialect ? "" : "stablehlo.", op), inputs,
      {std::move(result)}, attrs, region)[0];
}

Value Literal(Builder& builder, DLDataType dtype, const void* element) {
  const std::string value =
      fmt::format("value = dense<{}> : tensor<{}>", LiteralText(dtype, element),
                  Describe(dtype).mlir);
  return builder.Emit("stablehlo.constant", {}, {{dtype}}, value)[0];
}

Value Integer(Builder& builder, DLDataType dtype, int64_t value) {
  if (Is(dtype, kBits)) return Literal(builder, dtype, &value);
  return Float(builder, dtype, static_cast<double>(value));
}

Value Number(Builder& builder, DLDataType dtype, int64_t value) {
  return builder.numbers == Builder::kNumbersAreArguments
             ? builder.NumberArgument(dtype, value)
             : Integer(builder, dtype, value);
}

Value Float(Builder& builder, DLDataType dtype, double value) {
  const auto single = static_cast<float>(value);
  return Convert(PartOf(dtype) == kFloat64
                     ? Literal(builder, kFloat64, &value)
                     : Literal(builder, kFloat32, &single),
                 dtype);
}

Value Zeros(Builder& builder, const Type& type) {
  return BroadcastTo(Integer(builder, type.dtype, 0), type.shape);
}

Value Iota(Builder& builder, Type type, int64_t axis) {
  return builder.Emit("stablehlo.iota", {}, {std::move(type)},
                      fmt::format("iota_dimension = {} : i64", axis))[0];
}

Shape Broadcast(Ints a, Ints b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape shape(a.begin(), a.end());
  std::transform(b.rbegin(), b.rend(), shape.rbegin(), shape.rbegin(),
                 [](int64_t x, int64_t y) { return x == 1 ? y : x; });
  return shape;
}

Value BroadcastTo(const Value& x, Shape shape) {
  if (x.shape == shape) return x;
  const Shape axes = Axes(x.rank(), std::ssize(shape) - x.rank());
  return Emit("broadcast_in_dim", {x}, {x.dtype, std::move(shape)},
              Array("broadcast_dimensions", axes));
}

Value Fit(const Value& value, const Shape& shape) {
  const int64_t extra = std::max<int64_t>(value.rank() - std::ssize(shape), 0);
  return BroadcastTo(
      Reshape(value, {value.shape.begin() + extra, value.shape.end()}), shape);
}

Value Reshape(const Value& x, Shape shape) {
  if (x.shape == shape) return x;
  return Emit("reshape", {x}, {x.dtype, std::move(shape)});
}

Value Transpose(const Value& x, Ints axes) {
  if (std::ranges::is_sorted(axes)) return x;
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(x.shape[axis]);
  return Emit("transpose", {x}, {x.dtype, shape}, Array("permutation", axes));
}

Value Reverse(const Value& x, Ints axes) {
  return axes.empty() ? x : Emit("reverse", {x}, x, Array("dimensions", axes));
}

Value Slice(const Value& x, Ints start, Shape shape, Ints step) {
  if (x.shape == shape) return x;
  Shape limit;
  for (size_t i = 0; i < shape.size(); ++i) {
    limit.push_back(start[i] + (shape[i] - 1) * step[i] + 1);
  }
  return Emit("slice", {x}, {x.dtype, std::move(shape)},
              Array("start_indices", start) + ", " +
                  Array("limit_indices", limit) + ", " +
                  Array("strides", step));
}

Value Pad(const Value& x, Ints before, Ints between, Shape shape) {
  const auto is_zero = [](int64_t amount) { return amount == 0; };
  if (x.shape == shape && std::ranges::all_of(before, is_zero) &&
      std::ranges::all_of(between, is_zero)) {
    return x;
  }
  Shape after;
  for (size_t i = 0; i < shape.size(); ++i) {
    after.push_back(shape[i] - before[i] - x.shape[i] -
                    (x.shape[i] - 1) * between[i]);
  }
  return Emit("pad", {x, Like(x, 0)}, {x.dtype, std::move(shape)},
              Array("edge_padding_low", before) + ", " +
                  Array("edge_padding_high", after) + ", " +
                  Array("interior_padding", between));
}

Value SliceAt(const Value& x, const Values& starts, Shape shape) {
  if (x.shape == shape) return x;
  Values inputs = {x};
  inputs.insert(inputs.end(), starts.begin(), starts.end());
  const std::string sizes = Array("slice_sizes", shape);
  return Emit("dynamic_slice", inputs, {x.dtype, std::move(shape)}, sizes);
}

Value UpdateAt(const Value& x, const Value& patch, const Values& starts) {
  Values inputs = {x, patch};
  inputs.insert(inputs.end(), starts.begin(), starts.end());
  return Emit("dynamic_update_slice", inputs, x);
}

Value Concat(const Values& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  Type type = parts[0];
  type.shape[axis] = 0;
  for (const Value& part : parts) type.shape[axis] += part.shape[axis];
  return Emit("concatenate", parts, type,
              fmt::format("dimension = {} : i64", axis));
}

Value Gather(const Value& x, const Value& indices, int64_t axis) {
  Shape sizes = x.shape;
  sizes[axis] = 1;
  const Slices slices(x, indices, axis);
  return Emit(
      "gather", {x, indices}, {x.dtype, slices.shape},
      fmt::format("dimension_numbers = #stablehlo.gather<offset_dims = "
                  "[{0}], collapsed_slice_dims = [{1}], start_index_map "
                  "= [{1}], index_vector_dim = {2}>, {3}",
                  List(slices.others), axis, indices.rank(),
                  Array("slice_sizes", sizes)));
}

Value Scatter(const Value& x, const Value& indices, const Value& values,
              int64_t axis, std::string_view combiner) {
  const Slices slices(x, indices, axis);
  return Emit("scatter", {x, indices, Fit(values, slices.shape)}, x,
              fmt::format("scatter_dimension_numbers = #stablehlo.scatter<"
                          "update_window_dims = [{0}], inserted_window_dims = "
                          "[{1}], scatter_dims_to_operand_dims = [{1}], "
                          "index_vector_dim = {2}>",
                          List(slices.others), axis, indices.rank()),
              combiner);
}

std::string Overwriter(const Value& like) {
  return like.builder->Region({like.dtype, like.dtype},
                              [](const Values& v) { return Values{v[1]}; });
}

Value Map(std::string_view op, const Value& x) { return Emit(op, {x}, x); }

Value Map(std::string_view op, const Value& a, const Value& b) {
  if (a.dtype == kBool && (op == "add" || op == "maximum")) op = "or";
  if (a.dtype == kBool && (op == "multiply" || op == "minimum")) op = "and";
  return EmitBroadcasting(op, {a, b}, a.dtype);
}

Value Compare(std::string_view direction, const Value& a, const Value& b) {
  return EmitBroadcasting(
      "compare", {a, b}, kBool,
      fmt::format("comparison_direction = #stablehlo<comparison_direction {}>",
                  direction));
}

Value Select(const Value& condition, const Value& a, const Value& b) {
  return EmitBroadcasting("select", {condition, a, b}, a.dtype);
}

Value Convert(const Value& x, DLDataType dtype) {
  if (x.dtype == dtype) return x;
  if (dtype == kBool) return Widen(x) != 0;
  if (Is(x.dtype, kComplexes) && !Is(dtype, kComplexes)) {
    return Convert(Real(x), dtype);
  }
  const Value from = Is(x.dtype, kComplexes) || !Is(dtype, kComplexes)
                         ? x
                         : Convert(x, PartOf(dtype));
  return Emit("convert", {from}, {dtype, x.shape});
}

Value Bitcast(const Value& x, DLDataType dtype) {
  if (x.dtype == dtype) return x;
  Shape shape = x.shape;
  if (dtype.bits < x.dtype.bits) shape.push_back(x.dtype.bits / dtype.bits);
  if (dtype.bits > x.dtype.bits) shape.pop_back();
  return Emit("bitcast_convert", {x}, {dtype, shape});
}

Value Widen(const Value& x) {
  const bool narrow = x.dtype.bits < 32 && !Is(x.dtype, kBits);
  return narrow ? Convert(x, kFloat32) : x;
}

Value Hidden(const Value& x) {
  return x - Convert(x.builder->ZeroArgument(PartOf(x.dtype)), x.dtype);
}

Value Real(const Value& x) {
  return Emit("real", {x}, {PartOf(x.dtype), x.shape});
}

Value Imag(const Value& x) {
  return Emit("imag", {x}, {PartOf(x.dtype), x.shape});
}

Value Complex(const Value& real, const Value& imag) {
  const auto bits = static_cast<uint8_t>(2 * real.dtype.bits);
  return EmitBroadcasting("complex", {real, imag}, {kDLComplex, bits, 1});
}

Value IsNan(const Value& x) { return Compare("NE", x, x); }

Value Abs(const Value& x) {
  if (Is(x.dtype, kUnsigned)) return x;
  return Emit("abs", {x}, {PartOf(x.dtype), x.shape});
}

Value IsInf(const Value& x) { return Abs(x) == HUGE_VAL; }

Value SignBit(const Value& x) {
  return Bitcast(x, {kDLInt, x.dtype.bits, 1}) < 0;
}

Value CopySign(const Value& magnitude, const Value& sign) {
  const Value positive = Abs(magnitude);
  return Select(SignBit(sign), -positive, positive);
}

Value Flushed(const Value& x) {
  if (!Is(x.dtype, kFloats) || x.dtype == kFloat16) return x;
  const double least_normal = x.dtype.bits == 64 ? 0x1p-1022 : 0x1p-126;
  return Select(Abs(x) < least_normal, CopySign(Like(x, 0), x), x);
}

std::string Combiner(std::string_view op, const Value& like) {
  return like.builder->Region(
      {like.dtype, like.dtype},
      [&](const Values& v) -> Values { return {Map(op, v[0], v[1])}; });
}

std::string Searcher(std::string_view op, const Value& like,
                     const Value& index) {
  return like.builder->Region(
      {like.dtype, index.dtype, like.dtype, index.dtype},
      [&](const Values& v) -> Values {
        Value better = op == "maximum" ? v[0] > v[2] : v[0] < v[2];
        Value tied = v[0] == v[2];
        if (Is(like.dtype, kFloats)) {
          const Value nan = IsNan(v[0]);
          const Value other_nan = IsNan(v[2]);
          better = better | (nan & ~other_nan);
          tied = tied | (nan & other_nan);
        }
        const Value wins = better | (tied & (v[1] < v[3]));
        return {Select(wins, v[0], v[2]), Select(wins, v[1], v[3])};
      });
}

Value Identity(std::string_view op, const Value& like) {
  if (op == "add") return Like(like, 0);
  if (op == "multiply") return Like(like, 1);
  const bool least = op == "maximum";
  if (Is(like.dtype, kFloats)) {
    return Like(like, least ? -HUGE_VAL : HUGE_VAL);
  }
  const uint64_t bottom =
      Is(like.dtype, kSigned) ? uint64_t{1} << (like.dtype.bits - 1) : 0;
  return Like(like, least ? bottom : ~bottom);
}

Value Reduce(std::string_view op, const Value& x, Ints axes) {
  if (axes.empty()) return x;
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.shape[axis]);
  }
  const Value start = Identity(op, x);
  return Emit("reduce", {x, start}, {x.dtype, shape}, Array("dimensions", axes),
              Combiner(op, x));
}

}  // namespace tp::tpu
