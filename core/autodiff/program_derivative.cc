#include "core/autodiff/program_derivative.h"

#include <mutex>

#include "core/program/passes.h"

namespace tensorplug {

Status ProgramDerivative::Build(const Context& context, const Program& program,
                                std::span<const size_t> tracked) {
  const ContextWith traced(context, trace_);
  const ContextWith taped(traced.get(), tape_);
  sources_ = trace_.AddInputsOf(program.graph);
  for (const size_t i : tracked) {
    TP_RETURN_IF_ERROR(tape_.Watch(taped.get(), *sources_[i]));
  }
  TP_ASSIGN_OR_RETURN(targets_,
                      Replay(taped.get(), program.graph, Borrow(sources_)));
  TP_ASSIGN_OR_RETURN(auto inputs, trace_.ValuesOf(sources_));
  TP_ASSIGN_OR_RETURN(auto outputs, trace_.ValuesOf(targets_));
  const Graph& graph = trace_.graph();
  first_backward_ = static_cast<ValueId>(graph.values.size());
  num_args_ = program.graph.num_args();
  num_outputs_ = outputs.size();
  targets_.resize(program.num_results());
  sources_.insert(sources_.end(), targets_.begin(), targets_.end());
  for (TensorRef& target : targets_) {
    if (!tape_.Tracks(*target)) target = {};
  }
  for (const Node& node : graph.nodes) {
    differs_ |= SeesComponents(*node.op, *node.device);
  }
  for (ValueId id = 0; id < first_backward_; ++id) {
    differs_ |= graph.values[id].type.varies != 0;
    // Where a cotangent is missing, zeros may have to be made from the value.
    if (targets_.size() > 1 && !IsKnown(graph.values[id].type.shape)) {
      saved_.emplace(id, saved_.size());
    }
  }

  // Saves what the backward program reads when every cotangent is given.
  const Replicas mode = differs_ ? Replicas::kShares : Replicas::kWhole;
  TP_RETURN_IF_ERROR(BackwardFor(context, {targets_, tracked, mode}).status());
  std::unordered_map<ValueId, size_t> places;
  size_t next = 0;
  for (const ValueId id : inputs) places.emplace(id, next++);
  for (const ValueId id : outputs) places.emplace(id, next++);
  places_.resize(saved_.size());
  for (ValueId id = 0; id < first_backward_; ++id) {
    if (!saved_.contains(id)) continue;
    if (places.emplace(id, inputs.size() + outputs.size()).second) {
      outputs.push_back(id);
    }
    places_[saved_[id]] = places[id];
  }
  const Nodes nodes = NeededNodes(graph, outputs);
  forward_ = std::make_unique<Function>(
      Program{Subgraph(graph, nodes, inputs, outputs)});
  return OkStatus();
}

ProgramDerivative::BackwardOr ProgramDerivative::TraceBackward(
    const Context& context, const BackwardRequest& request) {
  const std::lock_guard lock(lock_);
  Trace trace = trace_;
  std::unordered_map<ValueId, size_t> cotangents;
  Tensors targets;
  Tensors seeds;
  for (size_t i = 0; i < targets_.size(); ++i) {
    if (!request.cotangents[i]) continue;
    Type type = Type::Of(*targets.emplace_back(targets_[i]));
    type.varies = request.cotangents[i]->varies;
    seeds.push_back(trace.AddInput(type));
    cotangents[trace.graph().inputs.back()] = i;
  }
  std::vector<const TpTensor*> sources;
  for (const size_t i : request.wanted) sources.push_back(sources_[i].get());
  const bool by_parts = request.replicas == Replicas::kShares;
  TP_ASSIGN_OR_RETURN(
      Tensors gradients,
      tape_.Gradient(ContextWith(Context(&context), trace).get(),
                     {Borrow(targets), Borrow(seeds), sources, {}, by_parts}));
  auto made = std::make_shared<BackwardProgram>();
  for (const TensorRef& x : gradients) made->nonzero.push_back(bool{x});
  std::erase_if(gradients, [](const TensorRef& x) { return !x; });

  TP_ASSIGN_OR_RETURN(const auto outputs, trace.ValuesOf(gradients));
  // Captured tensors are saved like any other value, as they may be written to.
  Graph graph = trace.graph();
  for (Value& value : std::span(graph.values).first(first_backward_)) {
    if (value.type.device != nullptr) value.constant = {};
  }
  // Saving a view would copy it, so views and fills are made again instead.
  const Nodes nodes = NeededNodes(graph, outputs, [&](const Node& node) {
    const bool cheap = (node.op->flags & (TP_OP_VIEW | TP_OP_CREATES)) != 0;
    return !node.op->def.has_effects &&
           (cheap || node.result >= first_backward_);
  });
  std::vector<ValueId> inputs;
  Graph backward = Subgraph(graph, nodes, inputs, outputs);
  inputs.resize(backward.num_args());
  for (const ValueId id : inputs) {
    const bool is_saved = id < first_backward_;
    if (is_saved && !forward_) saved_.emplace(id, saved_.size());
    made->inputs.push_back(is_saved ? targets_.size() + saved_.at(id)
                                    : cotangents.at(id));
  }
  made->function = std::make_unique<Function>(Program{std::move(backward)});
  return made;
}

ProgramDerivative::BackwardOr ProgramDerivative::BackwardFor(
    const Context& context, const BackwardRequest& request) {
  CacheKey key;
  key.Add(request.replicas == Replicas::kShares);
  for (const TensorRef& cotangent : request.cotangents) {
    key.Add(cotangent ? int64_t{cotangent->varies} : -1);
  }
  for (const size_t i : request.wanted) key.Add(static_cast<int64_t>(i));
  return backward_.Get<BackwardProgram>(
      key, [&] { return TraceBackward(context, request); });
}

StatusOr<Tensors> ProgramDerivative::Run(const Context& context, Args inputs,
                                         Tensors& saved) {
  TP_ASSIGN_OR_RETURN(Tensors outputs,
                      forward_->RunGraph(context, inputs.first(num_args_)));
  for (const size_t i : places_) {
    saved.emplace_back(i < inputs.size() ? Tensor::From(inputs[i])
                                         : outputs[i - inputs.size()].get());
  }
  outputs.resize(num_outputs_);
  return outputs;
}

StatusOr<Tensors> ProgramDerivative::PullBack(
    const Context& context, const BackwardRequest& request,
    std::span<const TensorRef> saved) {
  TP_ASSIGN_OR_RETURN(const auto backward, BackwardFor(context, request));
  std::vector<const TpTensor*> args;
  for (const size_t i : backward->inputs) {
    args.push_back(i < targets_.size() ? request.cotangents[i].get()
                                       : saved[i - targets_.size()].get());
  }
  auto made = backward->function->RunGraph(context, args);
  TP_RETURN_IF_ERROR(
      Prefixed("the derivative of a jitted function", made.status()));
  Tensors pulled(request.wanted.size());
  for (size_t i = 0, next = 0; i < pulled.size(); ++i) {
    if (backward->nonzero[i]) pulled[i] = std::move((*made)[next++]);
  }
  return pulled;
}

}  // namespace tensorplug
