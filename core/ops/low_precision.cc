// Products of narrow numbers: with a wider result, and with packed weights.

#include <algorithm>
#include <vector>

#include "core/ops/backward.h"
#include "core/ops/linear_algebra.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

Expr MatmulInResultDtype(const Scope& s) {
  return s.Run<"matmul">({s.Narrow(s.input(0)), s.Narrow(s.input(1))});
}

// Devices see only operands that are narrower than the result.
Status AtLeast32Bits(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  if (call.operands.bits >= 32) {
    call.rewrite = MatmulInResultDtype;
  } else {
    call.dtype() =
        CategoryOf(call.operands) == kFloats ? kFloat32 : tp::kDtypeOf<int32_t>;
  }
  return OkStatus();
}

Status QuantizedShape(Call& call) {
  const int64_t bits = call.attrs[0].i;
  if (bits != 4 && bits != 8)
    return Invalid("bits must be 4 or 8, not {}", bits);
  TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(0), 1));
  const Ints x = call.input(0).dims();
  const Ints w = call.input(1).dims();
  const Ints scales = call.input(2).dims();
  const Ints offsets = call.input(3).dims();
  if (w.size() != 2 || scales.size() != 2 || !Compatible(w[0], scales[0]) ||
      !std::ranges::equal(scales, offsets, Compatible)) {
    return Invalid(
        "w must be (rows, bytes), and scales and offsets (rows, groups), but "
        "they have shapes {}, {} and {}",
        ShapeText(w), ShapeText(scales), ShapeText(offsets));
  }
  const int64_t per_byte = 8 / bits;
  if (x.back() != TP_UNKNOWN_DIM && w[1] != TP_UNKNOWN_DIM &&
      (x.back() % per_byte != 0 || x.back() / per_byte != w[1])) {
    return Invalid(
        "x has {} columns, but a row of w has {} bytes of {}-bit weights",
        x.back(), w[1], bits);
  }
  if (w[1] > 0 && scales[1] != TP_UNKNOWN_DIM &&
      (scales[1] == 0 || w[1] % scales[1] != 0)) {
    return Invalid(
        "a row of w has {} bytes, which do not divide into {} groups", w[1],
        scales[1]);
  }
  TP_RETURN_IF_ERROR(SameShape(call));
  call.shape().back() = w[0];
  return OkStatus();
}

void QuantizedAxes(Axes& axes) {
  const auto inner = static_cast<int32_t>(axes.result().size());
  Axes::From(axes.result(), 0);
  Axes::From(axes.input(0), 0);
  axes.input(0).back().label = inner;
  for (const size_t i : {1, 2, 3}) Axes::From(axes.input(i), inner - 1);
  // A single byte holds several weights, and is no broadcast.
  if (axes.call.input(1).shape[1] == 1) axes.Replace(inner);
}

// The shape of the weights as (rows, groups, the weights of a group).
Dims GroupedShape(const Scope& s) {
  const Ints scales = s.input(2).dims();
  const int64_t columns = s.input(1).dims()[1] * (8 / s.attr(0).i);
  return {scales[0], scales[1], columns / std::max<int64_t>(scales[1], 1)};
}

// The unpacked integers, in that shape and in a float dtype.
Expr Levels(const Scope& s) {
  if (!IsKnown(s.input(1).dims()) || !IsKnown(s.input(2).dims())) {
    return Declined();
  }
  Expr levels = s.input(1);
  if (s.attr(0).i == 4) {
    levels = s.Run<"stack">(
        {levels & 15, s.Run<"bitwise_right_shift">({levels, 4})}, {-1});
  }
  return s.Cast(s.Run<"reshape">({levels}, {Ints(GroupedShape(s))}),
                s.call.dtype().bits == 16 ? kFloat32 : s.call.dtype());
}

Expr Dequantized(const Scope& s) {
  const auto by_group = [&](size_t i) {
    return s.Run<"expand_dims">({s.WideInput(i)}, {-1});
  };
  const Dims grouped = GroupedShape(s);
  return s.Run<"reshape">({Levels(s) * by_group(2) + by_group(3)},
                          {Ints(Dims{grouped[0], grouped[1] * grouped[2]})});
}

Expr QuantizedMatmul(const Scope& s) {
  return s.Narrow(s.Run<"matmul">(
      {s.WideInput(0), s.Run<"matrix_transpose">({Dequantized(s)})}));
}

StatusOr<Tensors> QuantizedBackward(const Backward& b) {
  if (Contains(b.call.shape(), 0) || Contains(b.input(0).dims(), 0)) {
    return b.Zeros();
  }
  const Expr g = b.cotangent();
  Expr weights;  // Their cotangent.
  if (b.request.wanted.back() > 0) {
    const Dims batch = AllAxes(g.rank() - 1);
    weights =
        b.Run<"reshape">({b.Run<"linalg.tensordot">(
                             {g, b.operand(0)}, {Ints(batch), Ints(batch)})},
                         {Ints(GroupedShape(b))});
  }
  std::vector<Expr> pulled;
  for (const size_t i : b.request.wanted) {
    pulled.push_back(
        i == 0 ? b.Run<"matmul">({g, Dequantized(b)})
               : b.Run<"sum">({i == 2 ? weights * Levels(b) : weights}, {-1}));
  }
  return ValuesOf(pulled);
}

constexpr OpDef kLowPrecision[] = {
    {.signature = "wide_matmul(x1, x2, /)",
     .doc = "As matmul, but integers of fewer than 32 bits give int32, and "
            "float16 and bfloat16 give float32.",
     .accepts = kNumbers,
     .dtype = AtLeast32Bits,
     .shape = MatmulShape,
     .axes = MatmulAxes,
     .decompose = MatmulInResultDtype,
     .derivative = {MatmulBackward, kReadsOtherInputs},
     .samples = "[1, 1] [1, 1]; [3, 5] [5, 7]; [33, 65] [65, 17]; [5] [5]; "
                "[5] [2, 5, 3]; [2, 1, 3, 5] [4, 5, 2]; [0, 5] [5, 2]; "
                "[3, 0] [0, 2]; [1, 65537] [65537, 1]",
     .tolerance = 32,
     .traits = TP_TRAIT_SUMS_TERMS | TP_TRAIT_MULTIPLIES_MATRICES},
    {.signature = "nn.quantized_matmul(x, w: bytes, scales, offsets, /, *, "
                  "bits: int)",
     .doc = "x @ (q * scales + offsets).T. Each row of w packs a row of the "
            "unsigned 4-bit or 8-bit integers q, the low half of a byte first. "
            "scales and offsets have a column for each group of consecutive "
            "columns of q.",
     .accepts = kFloats,
     .shape = QuantizedShape,
     .axes = QuantizedAxes,
     .decompose = UnlessEmpty<QuantizedMatmul>,
     .derivative = {.reads = kReadsInputs,
                    .rule_all = QuantizedBackward,
                    .wide = true},
     .samples = "[2, 4] [3, 2] [3, 2] [3, 2] bits=4; "
                "[6] [2, 6] [2, 2] [2, 2] bits=8; "
                "[1, 128] [9, 64] [9, 4] [9, 4] bits=4; "
                "[2, 7, 96] [17, 96] [17, 3] [17, 3] bits=8; "
                "[19, 64] [33, 32] [33, 1] [33, 1] bits=4; "
                "[0, 4] [3, 2] [3, 1] [3, 1] bits=4; "
                "[2, 0] [3, 0] [3, 0] [3, 0] bits=8",
     .tolerance = 32,
     .traits = TP_TRAIT_SUMS_TERMS | TP_TRAIT_FINITE_INPUTS |
               TP_TRAIT_MULTIPLIES_MATRICES,
     .cost = TP_COST_UNKNOWN},
};

}  // namespace

std::span<const OpDef> LowPrecisionOps() { return kLowPrecision; }

}  // namespace tensorplug
