#include "core/gradient/movement.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/device/mesh.h"
#include "core/dispatch/dispatch.h"

namespace tensorplug {
namespace {

StatusOr<Tensors> ActOn(const Context& context, Action action, Device& device,
                        std::span<const TensorRef> inputs, int64_t attr = 0) {
  return Act(context, action, device, Borrow(inputs), attr);
}

StatusOr<TensorRef> ActOnOne(const Context& context, Action action,
                             Device& device, const TensorRef& input,
                             int64_t attr = 0) {
  TP_ASSIGN_OR_RETURN(Tensors results,
                      ActOn(context, action, device, {&input, 1}, attr));
  return std::move(results[0]);
}

// The share of every plain component, or 0 if the shares differ.
double EvenShare(const Device& device, uint32_t varies) {
  if (!device.composite()) return 1;
  const double share = EvenShare(device.component(0), varies >> 1);
  for (size_t i = 1; i < device.num_components; ++i) {
    if (EvenShare(device.component(i), varies >> 1) != share) return 0;
  }
  return (varies & 1) != 0 ? share : share / device.total_components;
}

// `whole`, divided level by level.
StatusOr<TensorRef> Shares(const Context& context, Device& device,
                           uint32_t varies, DLDataType dtype, double whole) {
  if (!device.composite()) {
    const TensorRef share = Tensor::Scalar(kFloat64, &whole);
    return Apply<"full">(context, device, {share.get()}, {Ints(), dtype});
  }
  if ((varies & 1) == 0) whole /= device.total_components;
  Tensors parts(device.num_components);
  for (size_t i = 0; i < parts.size(); ++i) {
    TP_ASSIGN_OR_RETURN(parts[i], Shares(context, device.component(i),
                                         varies >> 1, dtype, whole));
  }
  TP_ASSIGN_OR_RETURN(Tensors packed,
                      ActOn(context, Action::kPack, device, parts));
  return std::move(packed[0]);
}

// The cotangent of `source`, from that of its copy. A copy onto a composite
// device replicates, and a copy off one reads a replicated value.
StatusOr<TensorRef> CopyBack(const Context& context, TensorRef cotangent,
                             const Tensor& source, Replicas replicas) {
  if (cotangent->device == source.device) return cotangent;
  const bool apart = replicas == Replicas::kApart;
  if (apart && cotangent->home().composite()) {
    TP_ASSIGN_OR_RETURN(
        cotangent,
        Apply<"all_reduce">(context, cotangent->home(), {cotangent.get()}));
  }
  TP_ASSIGN_OR_RETURN(cotangent, ActOnOne(context, Action::kTransfer,
                                          source.home(), cotangent));
  return apart ? Shared(context, std::move(cotangent), 0) : cotangent;
}

// Cuts `whole` along an axis into the shapes of the parts of `like`.
StatusOr<TensorRef> Split(const Context& context, const TensorRef& whole,
                          const Tensor& like, int64_t axis) {
  if (!like.home().composite()) return whole;
  TP_ASSIGN_OR_RETURN(const TensorRef copies,
                      ActOnOne(context, Action::kTransfer, like.home(), whole));
  const OnDeviceOf s(context, like);
  const Expr once =
      s->Where(s->Run<"component_index">({}) == 0, s(copies.get()), 0);
  const Expr shapes = s->ZerosLike(s(&like));
  return s->Run<"reduce_scatter_like">({once, shapes}, {axis}).value();
}

}  // namespace

bool IsMovement(const Call& call) {
  const std::optional<Action> action = ActionOf(*call.op);
  return action && action != Action::kHostCall &&
         action != Action::kWithDerivative;
}

bool SeesComponents(const Call& call) {
  const std::optional<Action> action = ActionOf(*call.op);
  const bool sees = action ? action != Action::kTransfer
                           : (call.op->flags & TP_OP_COLLECTIVE) != 0;
  return sees && call.device->composite();
}

StatusOr<Tensors> MoveBack(const Context& context, const Call& call,
                           std::span<const TensorRef> results,
                           std::span<const TensorRef> cotangents,
                           std::span<const size_t> wanted, Replicas replicas) {
  Tensors moved(cotangents.begin(), cotangents.end());
  const std::optional<Action> action = ActionOf(*call.op);
  if (action == Action::kUnpack) {
    for (size_t i = 0; i < moved.size(); ++i) {
      if (moved[i]) continue;
      TP_ASSIGN_OR_RETURN(moved[i], ZerosLike(context, *results[i]));
    }
    return ActOn(context, Action::kPack, *call.device, moved);
  }
  if (action == Action::kUnshard) {
    TP_ASSIGN_OR_RETURN(
        moved[0], Split(context, moved[0], call.input(0), call.attrs[0].i));
    return moved;
  }
  if (action == Action::kPack) {
    TP_ASSIGN_OR_RETURN(moved,
                        ActOn(context, Action::kUnpack, *call.device, moved));
  } else if (action == Action::kShard) {
    TP_ASSIGN_OR_RETURN(moved, ActOn(context, Action::kUnshard, *call.device,
                                     moved, call.attrs[0].i));
  }
  Tensors pulled;
  for (const size_t i : wanted) {
    TP_ASSIGN_OR_RETURN(pulled.emplace_back(),
                        CopyBack(context, moved[i], call.input(i), replicas));
  }
  return pulled;
}

StatusOr<Tensors> MoveAlong(const Context& context, const Call& call,
                            Tensors tangents) {
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (tangents[i]) continue;
    TP_ASSIGN_OR_RETURN(tangents[i], ZerosLike(context, call.input(i)));
  }
  const Action action = ActionOf(*call.op).value_or(Action::kTransfer);
  const bool has_axis = action == Action::kShard || action == Action::kUnshard;
  return ActOn(context, action, *call.device, tangents,
               has_axis ? call.attrs[0].i : 0);
}

StatusOr<TensorRef> Shared(const Context& context, TensorRef cotangent,
                           uint32_t varies) {
  Device& device = cotangent->home();
  const double even = EvenShare(device, varies);
  if (even == 1) return cotangent;
  TensorRef share = Tensor::Scalar(kFloat64, &even);
  if (even == 0) {
    TP_ASSIGN_OR_RETURN(share,
                        Shares(context, device, varies, cotangent->dtype, 1));
  }
  return Apply<"multiply">(context, device, {cotangent.get(), share.get()});
}

StatusOr<TensorRef> Whole(const Context& context, TensorRef cotangent,
                          uint32_t varies) {
  Device& device = cotangent->home();
  if (!device.composite()) return cotangent;
  if (varies == 0) {
    return Apply<"all_reduce">(context, device, {cotangent.get()});
  }
  const uint32_t replicated = LevelBits(device) & ~varies;
  for (int64_t level = 0; std::cmp_less(level, std::bit_width(replicated));
       ++level) {
    if ((replicated >> level & 1) == 0) continue;
    TP_ASSIGN_OR_RETURN(cotangent,
                        Apply<"all_reduce">(context, device, {cotangent.get()},
                                            {"sum", level}));
  }
  return cotangent;
}

}  // namespace tensorplug
