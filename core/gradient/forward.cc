#include "core/gradient/forward.h"

#include "core/gradient/movement.h"
#include "core/gradient/reverse.h"

namespace tensorplug {
namespace {

// The derivative maps cotangents to cotangents linearly. So its own derivative,
// at any point, is its adjoint: the map from tangents to tangents.
StatusOr<Tensors> PushForward(const Context& outer, const Call& call,
                              std::span<const TensorRef> results,
                              Tensors tangents) {
  if (IsMovement(call)) return MoveAlong(outer, call, std::move(tangents));
  ReverseTape tape(0);
  const ContextWith taped(outer, tape);
  const Context& inner = taped.get();

  Tensors points(results.size());
  std::vector<const TpTensor*> sources;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!IsDifferentiable(results[i]->dtype)) continue;
    TP_ASSIGN_OR_RETURN(points[i], ZerosLike(outer, *results[i]));
    TP_RETURN_IF_ERROR(tape.Watch(inner, *points[i]));
    sources.push_back(points[i].get());
  }
  std::vector<size_t> wanted;
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (tangents[i]) wanted.push_back(i);
  }
  TP_ASSIGN_OR_RETURN(
      const Tensors pulled,
      PullBack(inner, call, results, points, wanted, Replicas::kApart));

  std::vector<const TpTensor*> targets;
  std::vector<const TpTensor*> seeds;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!pulled[i]) continue;
    targets.push_back(pulled[i].get());
    seeds.push_back(tangents[wanted[i]].get());
  }
  TP_ASSIGN_OR_RETURN(Tensors pushed, tape.Gradient(outer, {.targets = targets,
                                                            .seeds = seeds,
                                                            .sources = sources,
                                                            .by_parts = true}));
  auto next = pushed.begin();
  for (TensorRef& point : points) {
    if (point) point = std::move(*next++);
  }
  return points;
}

}  // namespace

Status ForwardTape::Watch(const Context& context, Tensor& tensor,
                          const Tensor& tangent) {
  TP_RETURN_IF_ERROR(RefreshUnder(context, *this, tensor));
  TP_RETURN_IF_ERROR(CheckDifferentiable(tensor));
  const ContextWithout others(context, *this);
  StatusOr<TensorRef> fit = Fitted(others.get(), tangent, tensor);
  TP_RETURN_IF_ERROR(Prefixed("the tangent", fit.status()));
  TP_ASSIGN_OR_RETURN(TensorRef own, Unshared(others.get(), *std::move(fit)));
  tangents_[tensor.id()] = std::move(own);
  ledger_.Watch(tensor);
  return OkStatus();
}

StatusOr<TensorRef> ForwardTape::Tangent(const Context& context,
                                         Tensor& tensor) {
  TP_RETURN_IF_ERROR(RefreshUnder(context, *this, tensor));
  return Held(&tensor);
}

StatusOr<TensorRef> ForwardTape::Held(const TpTensor* tensor) const {
  const uint64_t id = ledger_.Find(tensor);
  if (id == 0) return TensorRef();
  TP_RETURN_IF_ERROR(ledger_.CheckCurrent(*Tensor::From(tensor)));
  const auto found = tangents_.find(id);
  if (found == tangents_.end()) return failures_.at(id);
  return found->second;
}

bool ForwardTape::Tracks(const Tensor& tensor) const {
  return ledger_.Find(&tensor) != 0;
}

Status ForwardTape::Record(const Context& outer, const Call& call,
                           std::span<const TensorRef> results) {
  if (!AnyDifferentiable(results)) return OkStatus();
  const StatusOr<Tensors> pushed = [&]() -> StatusOr<Tensors> {
    Tensors tangents(call.inputs.size());
    bool any = false;
    for (size_t i = 0; i < tangents.size(); ++i) {
      if (!DependsOn(call, i)) continue;
      TP_ASSIGN_OR_RETURN(tangents[i], Held(call.inputs[i]));
      any |= bool{tangents[i]};
    }
    if (!any) return Tensors(results.size());
    return PushForward(outer, call, results, std::move(tangents));
  }();
  for (size_t i = 0; i < results.size(); ++i) {
    Tensor& result = *results[i];
    if (!IsDifferentiable(result.dtype)) continue;
    if (pushed.ok() && !(*pushed)[i]) continue;
    if (pushed.ok()) {
      tangents_[result.id()] = (*pushed)[i];
    } else {
      failures_[result.id()] = pushed.status();
    }
    ledger_.Track(result);
  }
  return OkStatus();
}

Status ForwardTape::RecordRead(const Context& /*outer*/, Variable& /*variable*/,
                               Tensor& /*value*/) {
  return OkStatus();
}

void ForwardTape::RecordWrite(Tensor& written) { ledger_.Update(written); }

}  // namespace tensorplug
