// Ops that derivatives are written in. Those that take a shape from another
// tensor serve where it differs between components: each component sees its own
// dimensions, and decomposes the op.

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

Status ShapeOfLike(Call& call) {
  call.shape() = ToDims(call.input(1).dims());
  return OkStatus();
}

Status ReshapeLikeShape(Call& call) {
  const int64_t given = tp_num_elements(call.inputs[0]);
  if (!Compatible(given, tp_num_elements(call.inputs[1]))) {
    return Invalid("cannot reshape {} to {}: the sizes differ",
                   ShapeText(call.input(0).dims()),
                   ShapeText(call.input(1).dims()));
  }
  return ShapeOfLike(call);
}

template <size_t kFrom>
Status Broadcasts(Call& call) {
  TP_RETURN_IF_ERROR(CheckBroadcastsTo(call.input(kFrom).dims(),
                                       call.input(1 - kFrom).dims()));
  return ShapeOfLike(call);
}

using Like = Expr (Scope::*)(const Expr&, const Expr&) const;

template <Like Forward, Like Adjoint>
constexpr OpDef ShapedLike(const char* signature, const char* doc, Rule shape,
                           const char* samples, Category accepts = kAnyDtype,
                           int32_t tolerance = 0) {
  return {.signature = signature,
          .doc = doc,
          .accepts = accepts,
          .dtype = LikeFirst,
          .shape = shape,
          .axes = AxesOfParts,
          .shape_only = 0b10,
          .decompose = [](const Scope& s) -> Expr {
            if (!IsKnown(s.call.shape())) return Declined();
            return s.Fresh((s.*Forward)(s.input(0), s.input(1)));
          },
          .derivative = {[](const Backward& b) {
                           const Scope& s = b;
                           return (s.*Adjoint)(b.cotangent(), b.own());
                         },
                         kReadsNothing},
          .samples = samples,
          .tolerance = tolerance,
          .traits = tolerance > 0 ? uint32_t{TP_TRAIT_SUMS_TERMS} : 0};
}

constexpr OpDef kAdjoint[] = {
    {.signature = "stop_gradient(x, /)",
     .doc = "The values of x, as a constant to every tape.",
     .decompose = Unchanged,
     .identity = SameValue,
     .derivative = kZeroDerivative,
     .samples = "[]; [0]; [5, 13]"},
    ShapedLike<&Scope::ReshapeLike, &Scope::ReshapeLike>(
        "reshape_like(x, like, /)", "A copy of x in the shape of like.",
        ReshapeLikeShape, "[] [1, 1]; [3, 4] [2, 6]; [0, 3] [0]"),
    ShapedLike<&Scope::BroadcastLike, &Scope::SumLike>(
        "broadcast_like(x, like, /)",
        "A copy of x, broadcast to the shape of like.", Broadcasts<0>,
        "[] []; [3, 1] [2, 3, 4]; [1] [0]"),
    ShapedLike<&Scope::SumLike, &Scope::BroadcastLike>(
        "sum_like(x, like, /)",
        "x summed over the axes along which like broadcasts to it.",
        Broadcasts<1>, "[] []; [2, 3, 4] [3, 1]; [5, 2] [5, 2]; [0] [1]",
        kNumeric, 16),
    {.signature = "arange_like(x, /, axis: int = 0)",
     .doc = "The indices along an axis of x.",
     .dtype = WithIndexResult<LikeFirst>,
     .shape =
         [](Call& call) {
           TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, call.input(0).rank));
           call.shape() = {call.input(0).shape[call.attrs[0].i]};
           return OkStatus();
         },
     .axes = AxesOfParts,
     .shape_only = 0b1,
     .decompose =
         [](const Scope& s) { return s.Iota(s.call.shape()[0], kInt64); },
     .derivative = kZeroDerivative,
     .samples = "[5]; [0, 3] axis=-1; [2, 0] axis=1"},
};

}  // namespace

std::span<const OpDef> AdjointOps() { return kAdjoint; }

}  // namespace tensorplug
