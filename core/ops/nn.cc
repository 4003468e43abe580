// The layers of neural networks that are worth a kernel of their own.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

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

Expr ReluBackward(const Backward& b) {
  return b.Where(b.result() <= 0, 0, b.cotangent());
}

Status LayerNormShape(Call& call) {
  const Tensor& x = call.input(0);
  TP_RETURN_IF_ERROR(CheckRankAtLeast(x, 1));
  for (const size_t i : {1, 2}) {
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

Expr LayerNorm(const Scope& s) {
  const Expr x = s.WideInput(0);
  const Expr deviation = x - s.Run<"mean">({x}, {-1, true});
  const Expr variance = s.Run<"mean">({deviation * deviation}, {-1, true});
  Expr y = deviation / s.Run<"sqrt">({variance + s.attr(0).f});
  if (s.has(1)) y = y * s.WideInput(1);
  if (s.has(2)) y = y + s.WideInput(2);
  return s.Narrow(y);
}

// Beyond this, both forms of GELU are 0 or x, even in float64.
constexpr double kGeluReach = 40;
constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCube = 0.044715;

// GELU is x * (1 + step) / 2, where the step goes from -1 to 1.
Expr GeluStep(const Scope& s, const Expr& x) {
  if (s.attr(0).i == 0) return s.Run<"erf">({x * (1 / std::numbers::sqrt2)});
  return s.Run<"tanh">({(x + x * x * x * kGeluCube) * kGeluScale});
}

Expr Gelu(const Scope& s) {
  const Expr x = s.Run<"maximum">({s.WideInput(0), -kGeluReach});
  return s.Narrow(x * 0.5 * (GeluStep(s, x) + 1));
}

Expr GeluBackward(const Backward& b) {
  const Expr x = b.Run<"clip">({b.WideInput(0), -kGeluReach, kGeluReach});
  const Expr step = GeluStep(b, x);
  const Expr rise = b.attr(0).i == 0 ? b.Run<"exp">({x * x * -0.5})
                                     : (1 - step) * (1 + step) *
                                           (1 + x * x * (3 * kGeluCube));
  return b.Times((1 + step + x * rise * kGeluScale) * 0.5);
}

// Canonical: scale is a number, unless the width of q is unknown.
Status AttentionShape(Call& call) {
  for (const size_t i : {0, 1, 2}) {
    TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(i), 2));
    const Ints dims = call.input(i).dims();
    TP_RETURN_IF_ERROR(
        BroadcastWith(call.shape(), dims.first(dims.size() - 2)));
  }
  const Ints q = call.input(0).dims().last(2);
  const Ints k = call.input(1).dims().last(2);
  const Ints v = call.input(2).dims().last(2);
  if (!Compatible(q[1], k[1])) {
    return Invalid("q has width {}, but k has {}", q[1], k[1]);
  }
  if (!Compatible(k[0], v[0])) {
    return Invalid("k has {} tokens, but v has {}", k[0], v[0]);
  }
  call.shape().insert(call.shape().end(), {q[0], k[0]});
  if (const TpTensor* mask = call.inputs[3]) {
    TP_RETURN_IF_ERROR(
        Prefixed("mask", CheckBroadcastsTo(ShapeOf(*mask), call.shape())));
  }
  call.shape().back() = v[1];
  if (call.attrs[0].kind == TP_NONE && q[1] != TP_UNKNOWN_DIM) {
    call.attrs[0] = Attr(1 / std::sqrt(std::max<int64_t>(q[1], 1)));
  }
  return OkStatus();
}

Expr Attention(const Scope& s) {
  if (s.attr(0).kind == TP_NONE) return Declined();
  const Expr keys = s.Run<"matrix_transpose">({s.WideInput(1)});
  Expr scores = s.Run<"matmul">({s.WideInput(0), keys}) * s.attr(0).f;
  Expr mask = s.input(3);
  const bool causal = s.attr(1).i != 0;
  if (causal) {
    const Expr past = s.Run<"tril">({s.Run<"ones_like">({scores}, {kBool})});
    mask = s.has(3) ? s.Run<"logical_and">({mask, past}) : past;
  }
  const auto masked = [&](const Expr& x, double otherwise) {
    return causal || s.has(3) ? s.Run<"where">({mask, x, otherwise}) : x;
  };
  scores = masked(scores, -std::numeric_limits<double>::infinity());
  // A row with nothing to attend to comes out of softmax as NaN.
  const Expr weights = masked(s.Run<"nn.softmax">({scores}), 0);
  return s.Narrow(s.Run<"matmul">({weights, s.WideInput(2)}));
}

constexpr OpDef kNn[] = {
    {.signature = "nn.softmax(x, /, axis: int = -1)",
     .doc = "exp(x), scaled to sum to 1 along an axis.",
     .accepts = kFloats,
     .shape = SameShapeAlongAxis,
     .decompose = UnlessEmpty<Softmax>,
     .derivative = {SoftmaxBackward, kReadsResults},
     .samples = "[1]; [5, 13]; [3, 4, 5] axis=1; [0, 3]; [3, 0]; [65537]; "
                "[65537, 2]",
     .tolerance = 32,
     .traits = TP_TRAIT_IGNORES_SHIFT},
    {.signature = "nn.layer_norm(x, /, weight = None, bias = None, "
                  "eps: float = 1e-5)",
     .doc = "(x - mean) / sqrt(var + eps) * weight + bias, over the last axis.",
     .accepts = kFloats,
     .shape = LayerNormShape,
     .decompose = UnlessEmpty<LayerNorm>,
     .samples = "[7] None None; [5, 13] [13] [13]; [2, 3, 9] [9] None eps=0.5; "
                "[4, 6] None [6]; [0, 3] [3] [3]; [65537] None None",
     .tolerance = 32,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE | TP_TRAIT_NEEDS_SPREAD},
    {.signature = "nn.gelu(x, /, approximate: bool = False)",
     .doc = "x times the normal distribution function at x, or its tanh "
            "approximation.",
     .accepts = kFloats,
     .decompose = Gelu,
     .derivative = {GeluBackward, kReadsOwnInput},
     .samples = "[]; [0]; [5, 13]; [5, 13] approximate=True; [65537]",
     .tolerance = 16,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE},
    {.signature = "nn.relu(x, /)",
     .doc = "maximum(x, 0).",
     .accepts = kNumbers,
     .decompose =
         [](const Scope& s) { return s.Run<"maximum">({s.input(0), 0}); },
     .derivative = {ReluBackward, kReadsResults},
     .samples = "[]; [0]; [5, 13]; [65537]",
     .traits = TP_TRAIT_EITHER_ZERO},
    {.signature = "nn.attention(q, k, v, mask: mask = None, "
                  "scale: float = None, causal: bool = False)",
     .doc = "softmax(q @ k.mT * scale) @ v on shapes (..., tokens, width); "
            "scale defaults to 1 / sqrt(width). A query attends where mask is "
            "true and, if causal, to no key past its own index. One that "
            "attends to nothing gives zeros.",
     .accepts = kFloats,
     .shape = AttentionShape,
     .decompose = UnlessEmpty<Attention>,
     .samples = "[3, 4] [5, 4] [5, 2] None; "
                "[2, 3, 7, 8] [2, 3, 7, 8] [2, 3, 7, 8] [2, 1, 1, 7]; "
                "[2, 5, 4] [5, 4] [5, 3] None causal=True scale=0.25; "
                "[2, 3, 4] [2, 6, 4] [2, 6, 4] [3, 6] causal=True; "
                "[0, 4] [5, 4] [5, 2] None; [3, 4] [0, 4] [0, 2] None",
     .tolerance = 64,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE | TP_TRAIT_FINITE_INPUTS,
     .cost = TP_COST_PAIRS},
};

}  // namespace

std::span<const OpDef> NnOps() { return kNn; }

}  // namespace tensorplug
