// Padding with a constant, around the elements and between them.

#include <algorithm>

#include "core/ops/backward.h"
#include "core/ops/rules.h"
#include "core/ops/windows.h"

namespace tensorplug {
namespace {

// Canonical: each of the three lists covers every axis.
Status PadShape(Call& call) {
  const Tensor& x = call.input(0);
  if (call.inputs[1] != nullptr) TP_RETURN_IF_ERROR(CheckScalar(call, 1));
  if (call.attrs[2].kind == TP_NONE) call.SetInts(2, Dims{0});
  for (const size_t i : {0, 1, 2}) {
    TP_RETURN_IF_ERROR(CanonicalList(call, i, x.rank, i < 2 ? -kMostSteps : 0));
  }
  for (int32_t axis = 0; axis < x.rank; ++axis) {
    TP_ASSIGN_OR_RETURN(
        call.shape().emplace_back(),
        PaddedLength(x.dims(), axis, IntsOf(call.attrs[0])[axis],
                     IntsOf(call.attrs[1])[axis],
                     IntsOf(call.attrs[2])[axis] + 1));
  }
  return OkStatus();
}

// The elements that cropping leaves are written over a tensor of the value.
Expr Pad(const Scope& s) {
  const Ints shape = s.call.shape();
  if (!IsKnown(shape)) return Declined();
  Expr filled = s.has(1) ? s.Run<"full">({s.input(1)}, {shape})
                         : s.Run<"zeros">({}, {shape, s.call.dtype()});
  Dims first, end, start, stop, step;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t low = IntsOf(s.call.attrs[0])[axis];
    const int64_t high = IntsOf(s.call.attrs[1])[axis];
    const int64_t spacing = IntsOf(s.call.attrs[2])[axis] + 1;
    const auto cropped = [&](int64_t amount) {
      return (std::max<int64_t>(-amount, 0) + spacing - 1) / spacing;
    };
    first.push_back(cropped(low));
    end.push_back(s.input(0).dims()[axis] - cropped(high));
    if (end.back() <= first.back()) return filled;
    start.push_back(low + first.back() * spacing);
    stop.push_back(low + (end.back() - 1) * spacing + 1);
    step.push_back(spacing);
  }
  Expr kept = s.input(0);
  if (!std::ranges::equal(end, kept.dims()) ||
      !std::ranges::equal(first, Dims(first.size(), 0))) {
    kept = s.Run<"slice">({kept},
                          {Ints(first), Ints(end), Ints(Dims(end.size(), 1))});
  }
  return s.Run<"update">({filled, kept}, {Ints(start), Ints(stop), Ints(step)});
}

Expr PadBackward(const Backward& b) {
  if (b.wrt == 1) {
    const Expr added = b.Again({b.ZerosLike(b.input(0)), 1}) != 0;
    return b.Where(added, b.cotangent(), 0);
  }
  Dims low, high, step;
  for (int64_t axis = 0; axis < b.own().rank(); ++axis) {
    low.push_back(-IntsOf(b.call.attrs[0])[axis]);
    high.push_back(-IntsOf(b.call.attrs[1])[axis]);
    step.push_back(IntsOf(b.call.attrs[2])[axis] + 1);
  }
  return b.Run<"slice">(
      {b.Run<"pad">({b.cotangent()}, {Ints(low), Ints(high)})},
      {Ints(Dims(step.size(), 0)), Ints(Dims(step.size(), kEnd)), Ints(step)});
}

void PadAxes(Axes& axes) {
  AlignedAxes(axes);
  for (const TpAttr& amounts : axes.call.attrs) {
    for (size_t axis = 0; axis < amounts.ints.size; ++axis) {
      if (amounts.ints.data[axis] != 0)
        axes.Replace(static_cast<int64_t>(axis));
    }
  }
}

constexpr OpDef kPadding[] = {
    {.signature = "pad(x, /, value = None, *, low: ints, high: ints, "
                  "interior: ints = None)",
     .doc = "x with so many copies of value, or zeros, before, after and "
            "between its elements along each axis. A negative low or high "
            "crops.",
     .dtype = LikeFirst,
     .shape = PadShape,
     .axes = PadAxes,
     .decompose = UnlessEmpty<Pad>,
     .derivative = {PadBackward, kReadsNothing},
     .samples = "[] None low=[] high=[]; [7] None low=[2] high=[1]; "
                "[3, 4] [] low=[1, 0] high=[2, 3] interior=[0, 2]; "
                "[5, 6] [] low=[-2, 1] high=[1, -3] interior=[1, 1]; "
                "[3] [] low=[-5] high=[4]; [0, 2] [] low=[1, 0] high=[1, 0]; "
                "[2, 3] None low=[-1, 0] high=[-1, 0]; "
                "[65537] None low=[3] high=[-1]",
     .cost = TP_COST_UNKNOWN},
};

}  // namespace

std::span<const OpDef> PaddingOps() { return kPadding; }

}  // namespace tensorplug
