// Ops that scale each line of a tensor by a statistic of the whole line.

#include <vector>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

Expr Softmax(const Scope& s) {
  const Attr axis = s.attr(0);
  if (s.call.shape()[axis.i] == 0) return Unchanged(s);
  const Expr x = s.WideInput(0);
  const Expr e = s.Run<"exp">({x - s.Run<"max">({x}, {axis, true})});
  return s.Narrow(e / s.Run<"sum">({e}, {axis, {}, true}));
}

Expr SoftmaxBackward(const Backward& b) {
  const Expr weighted = b.cotangent() * b.result();
  return weighted -
         b.result() * b.Run<"sum">({weighted}, {b.attr(0), {}, true});
}

Expr LogSoftmax(const Scope& s) {
  const Attr axis = s.attr(0);
  if (s.call.shape()[axis.i] == 0) return Unchanged(s);
  const Expr x = s.WideInput(0);
  const Expr shifted = x - s.Run<"max">({x}, {axis, true});
  const Expr sum = s.Run<"sum">({s.Run<"exp">({shifted})}, {axis, {}, true});
  return s.Narrow(shifted - s.Run<"log">({sum}));
}

// It starts from the input, since exp would magnify the result's rounding.
Expr LogSoftmaxBackward(const Backward& b) {
  const Expr total = b.Run<"sum">({b.cotangent()}, {b.attr(0), {}, true});
  return b.cotangent() - b.Run<"nn.softmax">({b.own()}, {b.attr(0)}) * total;
}

Status NormShape(Call& call) {
  const Tensor& x = call.input(0);
  TP_RETURN_IF_ERROR(CheckRankAtLeast(x, 1));
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    const TpTensor* affine = call.inputs[i];
    if (affine != nullptr &&
        (affine->rank != 1 || !Compatible(affine->shape[0], x.dims().back()))) {
      return Invalid("{} has shape {}, but the last axis of x has shape {}",
                     call.op->input_param(i).name, ShapeText(ShapeOf(*affine)),
                     ShapeText(x.dims().last(1)));
    }
  }
  return SameShape(call);
}

// Input 0 is `values` times `spread`, plus its mean if that was taken off.
struct Normalized {
  Expr values;
  Expr spread;
};

template <bool kCentered>
Normalized Normalize(const Scope& s) {
  Expr x = s.WideInput(0);
  if (kCentered) x = x - s.Run<"mean">({x}, {-1, true});
  const Expr spread =
      s.Run<"sqrt">({s.Run<"mean">({x * x}, {-1, true}) + s.attr(0).f});
  return {x / spread, spread};
}

template <bool kCentered>
Expr Norm(const Scope& s) {
  Expr y = Normalize<kCentered>(s).values;
  if (s.has(1)) y = y * s.WideInput(1);
  if (kCentered && s.has(2)) y = y + s.WideInput(2);
  return s.Narrow(y);
}

// It normalizes again, so that a tape keeps only the inputs.
template <bool kCentered>
StatusOr<Tensors> NormBackward(const Backward& b) {
  if (Contains(b.call.shape(), 0)) return b.Zeros();
  const Expr g = b.cotangent();
  const auto [values, spread] = Normalize<kCentered>(b);
  const auto mean = [&](const Expr& x) {
    return b.Run<"mean">({x}, {-1, true});
  };
  std::vector<Expr> pulled;
  for (const size_t i : b.request.wanted) {
    if (i > 0) {
      pulled.push_back(i == 1 ? g * values : g);
      continue;
    }
    Expr scaled = b.has(1) ? g * b.operand(1) : g;
    const Expr along = values * mean(scaled * values);
    if (kCentered) scaled = scaled - mean(scaled);
    pulled.push_back((scaled - along) / spread);
  }
  return ValuesOf(pulled);
}

constexpr const char* kSoftmaxSamples =
    "[1]; [5, 13]; [3, 4, 5] axis=1; [0, 3]; [3, 0]; [65537]; [65537, 2]";

constexpr OpDef kNormalization[] = {
    {.signature = "nn.softmax(x, /, axis: int = -1)",
     .doc = "exp(x), scaled to sum to 1 along an axis.",
     .accepts = kFloats,
     .shape = SameShapeAlongAxis,
     .axes = AllButAxis<0, TP_AXIS_DECOMPOSE>,
     .decompose = UnlessEmpty<Softmax>,
     .derivative = {SoftmaxBackward, kReadsResults},
     .samples = kSoftmaxSamples,
     .tolerance = 32},
    {.signature = "nn.log_softmax(x, /, axis: int = -1)",
     .doc = "log(softmax(x)), without overflow or underflow.",
     .accepts = kFloats,
     .shape = SameShapeAlongAxis,
     .axes = AllButAxis<0, TP_AXIS_DECOMPOSE>,
     .decompose = UnlessEmpty<LogSoftmax>,
     .derivative = {.rule = LogSoftmaxBackward,
                    .reads = kReadsOwnInput,
                    .wide = true},
     .samples = kSoftmaxSamples,
     .tolerance = 32,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE},
    {.signature = "nn.layer_norm(x, /, weight = None, bias = None, "
                  "eps: float = 1e-5)",
     .doc = "(x - mean) / sqrt(var + eps) * weight + bias, over the last axis.",
     .accepts = kFloats,
     .shape = NormShape,
     .axes = AllButLast<1, TP_AXIS_DECOMPOSE>,
     .decompose = UnlessEmpty<Norm<true>>,
     .derivative = {.reads = kReadsInputs,
                    .rule_all = NormBackward<true>,
                    .wide = true},
     .samples = "[7] None None; [5, 13] [13] [13]; [2, 3, 9] [9] None eps=0.5; "
                "[4, 6] None [6]; [0, 3] [3] [3]; [65537] None None",
     .tolerance = 32,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE},
    {.signature = "nn.rms_norm(x, /, weight = None, eps: float = 1e-5)",
     .doc = "x / sqrt(mean(x * x) + eps) * weight, over the last axis.",
     .accepts = kFloats,
     .shape = NormShape,
     .axes = AllButLast<1, TP_AXIS_DECOMPOSE>,
     .decompose = UnlessEmpty<Norm<false>>,
     .derivative = {.reads = kReadsInputs,
                    .rule_all = NormBackward<false>,
                    .wide = true},
     .samples = "[7] None; [5, 13] [13]; [2, 3, 9] [9] eps=0.5; [0, 3] [3]; "
                "[65537] None",
     .tolerance = 32},
};

}  // namespace

std::span<const OpDef> NormalizationOps() { return kNormalization; }

}  // namespace tensorplug
