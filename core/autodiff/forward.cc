#include "core/autodiff/forward.h"

#include "core/autodiff/reverse.h"
#include "core/record/dispatch.h"

namespace tensorplug {
namespace {

// For a linear op. A null tangent stands for zero.
StatusOr<Tensors> ApplyToTangents(const Context& outer, const Call& call,
                                  Tensors tangents) {
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (tangents[i]) continue;
    TP_ASSIGN_OR_RETURN(tangents[i], ZerosLike(outer, call.input(i)));
  }
  Call again(*call.op, call.device, Borrow(tangents), call.attrs);
  TP_RETURN_IF_ERROR(Dispatch(outer, again));
  return again.TakeResults();
}

// The derivative maps cotangents to cotangents linearly. So its own derivative,
// at any point, is its adjoint: the map from tangents to tangents.
StatusOr<Tensors> PushForward(const Context& outer, const Call& call,
                              Tensors tangents) {
  if (call.op->def.derivative.linear) {
    return ApplyToTangents(outer, call, std::move(tangents));
  }
  ReverseTape tape(0);
  const ContextWith taped(outer, tape);
  const Context& inner = taped.get();

  Tensors points(call.results.size());
  std::vector<const TpTensor*> sources;
  for (size_t i = 0; i < call.results.size(); ++i) {
    if (!IsDifferentiable(call.results[i].dtype)) continue;
    TP_ASSIGN_OR_RETURN(points[i], ZerosLike(outer, *call.results[i].tensor));
    TP_RETURN_IF_ERROR(tape.Watch(inner, *points[i]));
    sources.push_back(points[i].get());
  }
  std::vector<size_t> wanted;
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (tangents[i]) wanted.push_back(i);
  }
  TP_ASSIGN_OR_RETURN(
      const Tensors pulled,
      PullBack(inner, call, {points, wanted, Replicas::kShares}));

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

ForwardTape::~ForwardTape() {
  for (const auto& [id, entry] : tangents_) {
    if (const auto alive = entry.lock()) alive->tangent = TensorRef();
  }
}

Status ForwardTape::Watch(const Context& context, Tensor& tensor,
                          const Tensor& tangent) {
  TP_RETURN_IF_ERROR(RefreshUnder(context, tensor));
  TP_RETURN_IF_ERROR(CheckDifferentiable(tensor));
  const ContextWithout others(context, *this);
  StatusOr<TensorRef> fit = Fitted(others.get(), tangent, tensor);
  TP_RETURN_IF_ERROR(Prefixed("the tangent", fit.status()));
  TP_ASSIGN_OR_RETURN(TensorRef own, Unshared(others.get(), *std::move(fit)));
  tangents_[tensor.id()] =
      of_watched_.emplace_back(std::make_shared<Entry>(Entry{std::move(own)}));
  tracked_.Watch(tensor);
  return OkStatus();
}

StatusOr<TensorRef> ForwardTape::Tangent(const Context& context,
                                         Tensor& tensor) {
  TP_RETURN_IF_ERROR(RefreshUnder(context, tensor));
  return TangentOf(&tensor);
}

StatusOr<TensorRef> ForwardTape::TangentOf(const TpTensor* tensor) const {
  const uint64_t id = tracked_.Find(tensor);
  if (id == 0) return TensorRef();
  if (id == TrackedValues::kMissed) return TrackedValues::MissedError();
  TP_RETURN_IF_ERROR(tracked_.CheckCurrent(*Tensor::From(tensor)));
  return tangents_.at(id).lock()->tangent;
}

Status ForwardTape::Record(const Context& outer, const Call& call) {
  if (!HasDifferentiableResult(call)) return OkStatus();
  const StatusOr<Tensors> pushed = [&]() -> StatusOr<Tensors> {
    Tensors tangents(call.inputs.size());
    bool any = false;
    for (size_t i = 0; i < tangents.size(); ++i) {
      if (!DependsOn(call, i)) continue;
      TP_ASSIGN_OR_RETURN(tangents[i], TangentOf(call.inputs[i]));
      any |= bool{tangents[i]};
    }
    if (!any) return Tensors(call.results.size());
    return PushForward(outer, call, std::move(tangents));
  }();
  for (size_t i = 0; i < call.results.size(); ++i) {
    Tensor& result = *call.results[i].tensor;
    if (!IsDifferentiable(result.dtype)) continue;
    if (pushed.ok() && !(*pushed)[i]) continue;
    auto entry = std::make_shared<Entry>(
        Entry{pushed.ok() ? StatusOr<TensorRef>((*pushed)[i]) : pushed.status(),
              result.attachment()});
    tangents_[result.id()] = entry;
    result.attachment() = std::move(entry);
    tracked_.Track(result);
  }
  return OkStatus();
}

}  // namespace tensorplug
