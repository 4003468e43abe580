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

StatusOr<Tensors> ConcatBackward(const Backward& b) {
  const int64_t axis = b.attr(0).i;
  std::vector<Expr> pulled;
  // Where the next input starts: a number, plus a tensor once a length differs
  // between the components.
  int64_t start = 0;
  Expr uneven;
  auto wanted = b.request.wanted.begin();
  for (size_t i = 0; wanted != b.request.wanted.end(); ++i) {
    const Expr part = b.input(i);
    const int64_t length = part.dims()[axis];
    const bool is_even = length != TP_UNKNOWN_DIM;
    if (i == *wanted) {
      ++wanted;
      if (is_even && !uneven.present()) {
        pulled.push_back(b.Between(b.cotangent(), axis, start, start + length));
      } else {
        Expr places = b.IotaLike(part, axis) + start;
        if (uneven.present()) places = places + uneven;
        pulled.push_back(b.Run<"take">({b.cotangent(), places}, {axis}));
      }
    }
    if (is_even) {
      start += length;
    } else if (wanted != b.request.wanted.end()) {
      const Expr count =
          b.Run<"sum">({b.Run<"ones_like">({b.IotaLike(part, axis)})});
      uneven = uneven.present() ? uneven + count : count;
      TP_RETURN_IF_ERROR(uneven.value().status());
    }
  }
  return ValuesOf(pulled);
}

constexpr OpDef kJoining[] = {
    {.signature = "concat(arrays: operands, /, *, axis: int = 0)",
     .doc = "The arrays joined along an axis that they have.",
     .shape = ConcatShape,
     .axes = AllButAxis<0>,
     .derivative = {.reads = kReadsNothing, .rule_all = ConcatBackward},
     .samples = "[3]; [2, 5] [3, 5]; [2, 1, 3] [2, 0, 3] [2, 4, 3] axis=1; "
                "[3, 2] [3, 5] axis=-1; [0] [0]; [65535] [2]"},
    {.signature = "stack(arrays: operands, /, *, axis: int = 0)",
     .doc = "The arrays joined along a new axis.",
     .shape = StackShape,
     .axes = AxesOfParts,
     .decompose = Stack,
     .samples = "[] []; [2, 5] [2, 5] [2, 5] axis=-1; [0] [0] axis=1; "
                "[65537] [65537]"},
};

}  // namespace

std::span<const OpDef> JoiningOps() { return kJoining; }

}  // namespace tensorplug
