// Ops that join tensors.

#include <algorithm>
#include <vector>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

// Gives the call the shape that its inputs share, along all axes but `except`.
Status CommonShape(Call& call, int64_t except) {
  call.shape() = ToDims(call.input(0).dims());
  for (const TpTensor* input : call.inputs) {
    bool same = std::ssize(call.shape()) == input->rank;
    for (int32_t axis = 0; same && axis < input->rank; ++axis) {
      if (axis == except) continue;
      same = Compatible(call.shape()[axis], input->shape[axis]);
      call.shape()[axis] = std::max(call.shape()[axis], input->shape[axis]);
    }
    if (!same) {
      return Invalid("shapes {} and {} do not match",
                     ShapeText(call.input(0).dims()),
                     ShapeText(ShapeOf(*input)));
    }
  }
  return OkStatus();
}

Status ConcatShape(Call& call) {
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, call.input(0).rank));
  const int64_t axis = call.attrs[0].i;
  TP_RETURN_IF_ERROR(CommonShape(call, axis));
  int64_t& length = call.shape()[axis] = 0;
  for (const TpTensor* input : call.inputs) {
    TP_RETURN_IF_ERROR(Lengthen(length, input->shape[axis]));
  }
  return OkStatus();
}

Status StackShape(Call& call) {
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, call.input(0).rank + 1));
  TP_RETURN_IF_ERROR(CommonShape(call, -1));
  call.shape().insert(call.shape().begin() + call.attrs[0].i,
                      std::ssize(call.inputs));
  return OkStatus();
}

Expr Stack(const Scope& s) {
  std::vector<Expr> layers;
  layers.reserve(s.call.inputs.size());
  for (size_t i = 0; i < s.call.inputs.size(); ++i) {
    layers.push_back(s.Run<"expand_dims">({s.input(i)}, {s.attr(0)}));
  }
  return s.Run(BuiltIn<"concat">(), layers, {s.attr(0)});
}

Expr ConcatBackward(const Backward& b) {
  const int64_t axis = b.attr(0).i;
  int64_t stop = 0;
  for (size_t i = 0; i <= b.wrt; ++i) {
    TP_RETURN_IF_ERROR(Lengthen(stop, b.call.input(i).shape[axis]));
  }
  if (stop != TP_UNKNOWN_DIM) {
    return b.Between(b.cotangent(), axis, stop - b.own().dims()[axis], stop);
  }
  Expr places = b.IotaLike(b.own(), axis);
  for (size_t i = 0; i < b.wrt; ++i) {
    const Expr earlier = b.IotaLike(b.input(i), axis);
    places = places + b.Run<"sum">({b.Run<"ones_like">({earlier})});
  }
  return b.Run<"take">({b.cotangent(), places}, {axis});
}

constexpr OpDef kJoining[] = {
    {.signature = "concat(arrays: operands, /, *, axis: int = 0)",
     .doc = "The arrays joined along an axis that they have.",
     .shape = ConcatShape,
     .derivative = {ConcatBackward, kReadsNothing},
     .samples = "[3]; [2, 5] [3, 5]; [2, 1, 3] [2, 0, 3] [2, 4, 3] axis=1; "
                "[3, 2] [3, 5] axis=-1; [0] [0]; [65535] [2]"},
    {.signature = "stack(arrays: operands, /, *, axis: int = 0)",
     .doc = "The arrays joined along a new axis.",
     .shape = StackShape,
     .decompose = Stack,
     .samples = "[] []; [2, 5] [2, 5] [2, 5] axis=-1; [0] [0] axis=1; "
                "[65537] [65537]"},
};

}  // namespace

std::span<const OpDef> JoiningOps() { return kJoining; }

}  // namespace tensorplug
