// The activation functions of neural networks.

#include <numbers>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

Expr ReluBackward(const Backward& b) {
  return b.Where(b.result() <= 0, 0, b.cotangent());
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

Expr Sigmoid(const Scope& s) {
  return s.Narrow(1 / (s.Run<"exp">({-s.WideInput(0)}) + 1));
}

// Beyond this, SiLU is 0 or x, even in float64.
constexpr double kSiluReach = 800;

Expr Silu(const Scope& s) {
  const Expr x = s.Run<"maximum">({s.WideInput(0), -kSiluReach});
  return s.Narrow(x * s.Run<"nn.sigmoid">({x}));
}

Expr SiluBackward(const Backward& b) {
  const Expr x = b.Run<"clip">({b.own(), -kSiluReach, kSiluReach});
  const Expr step = b.Run<"nn.sigmoid">({x});
  return b.Times(step * (1 + x * (1 - step)));
}

constexpr OpDef kActivation[] = {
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
    {.signature = "nn.sigmoid(x, /)",
     .doc = "1 / (1 + exp(-x)).",
     .accepts = kFloats,
     .decompose = Sigmoid,
     .derivative = {.rule =
                        [](const Backward& b) {
                          return b.Times(b.result() * (1 - b.result()));
                        },
                    .reads = kReadsResults,
                    .wide = true},
     .samples = "[]; [0]; [5, 13]; [65537]",
     .tolerance = 16,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE},
    {.signature = "nn.silu(x, /)",
     .doc = "x * sigmoid(x).",
     .accepts = kFloats,
     .decompose = Silu,
     .derivative = {.rule = SiluBackward,
                    .reads = kReadsOwnInput,
                    .wide = true},
     .samples = "[]; [0]; [5, 13]; [65537]",
     .tolerance = 16,
     .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE},
};

}  // namespace

std::span<const OpDef> ActivationOps() { return kActivation; }

}  // namespace tensorplug
