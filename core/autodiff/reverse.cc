#include "core/autodiff/reverse.h"

#include <algorithm>
#include <unordered_set>

#include "core/autodiff/in_place.h"
#include "core/autodiff/program_derivative.h"
#include "core/ops/movement.h"
#include "core/record/dispatch.h"

namespace tensorplug {
namespace {

using Ids = absl::InlinedVector<uint64_t, 3>;
using IdSet = std::unordered_set<uint64_t>;
using Indices = absl::InlinedVector<size_t, 3>;

Status AlreadyUsed() {
  return Fail(TP_FAILED_PRECONDITION,
              "the tape has given its gradients and freed what it saved; make "
              "it persistent to use it again");
}

bool AnyIn(const Ids& ids, const IdSet& set) {
  return std::ranges::any_of(ids,
                             [&](uint64_t id) { return set.contains(id); });
}

// A tensor with this type and no memory. One that is empty or has an unknown
// dimension stays, since zeros of its type may have to be made from it.
TensorRef TypeOnly(Tensor& tensor) {
  if (tensor.is_scalar() || tp_num_elements(&tensor) <= 0) {
    return TensorRef(&tensor);
  }
  return Type::Of(tensor).Slot();
}

// Either may be null, and may be overwritten if nothing else holds it.
StatusOr<TensorRef> Sum(const Context& context, TensorRef a, TensorRef b) {
  if (!a || !b) return a ? std::move(a) : std::move(b);
  Call call(BuiltIn<"add">());
  call.inputs = {a.get(), b.get()};
  call.donated = 0b11;
  TP_RETURN_IF_ERROR(Dispatch(context, call));
  return std::move(call.results[0].tensor);
}

StatusOr<TensorRef> Seed(const Context& context, const Tensor& target,
                         const TpTensor* given) {
  if (given != nullptr) {
    auto seed = Fitted(context, *Tensor::From(given), target);
    TP_RETURN_IF_ERROR(Prefixed("a seed", seed.status()));
    return seed;
  }
  const Scope s = ScopeOn(context, target);
  if (!IsKnown(target.dims())) {
    return s.Run<"ones_like">({s.Of(&target)}).value();
  }
  return s.Run<"ones">({}, {target.dims(), target.dtype}).value();
}

// How the terms of the loss differ between the components of `device`.
uint32_t VariesOn(const Device& device, const ReverseTape::Request& request) {
  uint32_t varies = 0;
  for (const Args list : {request.targets, request.seeds}) {
    for (const TpTensor* term : list) {
      if (term != nullptr && term->device == &device) varies |= term->varies;
    }
  }
  return varies;
}

// What a gradient is taken with respect to.
struct Source {
  Ids ids;  // The values whose cotangents add up to it.
  uint32_t varies = 0;
};

}  // namespace

struct ReverseTape::Step {
  // Saves `tensor` if the derivative reads it, and gives a tensor of its type.
  // `place` counts through the call's inputs and then its results.
  StatusOr<TensorRef> Keep(const Context& context, Saver& saver, Tensor& tensor,
                           size_t place, bool is_read) {
    differs |= tensor.varies != 0;
    if (!is_read) return TypeOnly(tensor);
    TP_ASSIGN_OR_RETURN(auto kept, saver.Save(context, tensor));
    saved.emplace_back(place, std::move(kept));
    return TensorRef();
  }

  // Gives a copy of the call the saved values.
  void Restore(Call& whole) const {
    for (const auto& [place, kept] : saved) {
      if (place < whole.inputs.size()) {
        whole.inputs[place] = whole.converted.emplace_back(kept->Get()).get();
      } else {
        whole.results[place - whole.inputs.size()].tensor = kept->Get();
      }
    }
  }

  StatusOr<Tensors> DeriveProgram(const Context& context,
                                  const BackwardRequest& request) const {
    Tensors values;
    for (const auto& entry : saved) values.push_back(entry.second->Get());
    return program->PullBack(context, request, values);
  }

  // A step has a program or a call. It holds the call's attributes, and its
  // tensors in `call->converted` or else in `saved`.
  std::shared_ptr<ProgramDerivative> program;
  std::optional<Call> call;
  Attrs attrs;
  Ref<Callback> callback;
  absl::InlinedVector<std::pair<size_t, std::shared_ptr<SavedTensor>>, 2> saved;

  Ids input_ids;  // 0 where untracked; likewise below.
  Ids result_ids;
  // After these, a program lists its results too, as one may lead to another.
  size_t num_inputs = SIZE_MAX;
  Status fault;  // Why the derivative would be wrong, if it is ever needed.
  bool differs = false;  // Between the components of its device.
};

// One computation of gradients.
class ReverseTape::Pass {
 public:
  Pass(const Context& context, IdSet sources)
      : context_(context), sources_(std::move(sources)), live_(sources_) {}

  // Keeps the steps that lead from a source to a target.
  void Select(std::vector<std::shared_ptr<const Step>> steps, IdSet wanted) {
    for (const auto& step : steps) {
      if (!AnyIn(step->input_ids, live_)) continue;
      for (const uint64_t id : step->result_ids) {
        if (id != 0) live_.insert(id);
      }
    }
    for (; !steps.empty(); steps.pop_back()) {
      const Step& step = *steps.back();
      if (!AnyIn(step.result_ids, wanted)) continue;
      for (const uint64_t id : step.input_ids) {
        if (id != 0) wanted.insert(id);
      }
      if (!AnyIn(step.input_ids, live_)) continue;
      if (step.differs) replicas = Replicas::kShares;
      path_.push_back(std::move(steps.back()));
    }
    needs_missed = wanted.contains(TrackedValues::kMissed);
  }

  bool Reaches(uint64_t id) const { return live_.contains(id); }

  Status Add(uint64_t id, TensorRef cotangent) {
    TensorRef& total = cotangents_[id];
    TP_ASSIGN_OR_RETURN(total,
                        Sum(context_, std::move(total), std::move(cotangent)));
    return OkStatus();
  }

  Status Run() {
    for (std::shared_ptr<const Step>& step : path_) {
      TP_RETURN_IF_ERROR(Visit(*step));
      step.reset();
    }
    return OkStatus();
  }

  // The cotangent of a value, which is then forgotten unless it is a source's.
  TensorRef Take(uint64_t id) {
    const auto found = cotangents_.find(id);
    if (found == cotangents_.end()) return {};
    TensorRef cotangent = found->second;
    if (!sources_.contains(id)) cotangents_.erase(found);
    return cotangent;
  }

  Replicas replicas = Replicas::kWhole;
  bool needs_missed = false;  // A target depends on a call that was missed.

 private:
  Status Visit(const Step& step) {
    absl::InlinedVector<TensorRef, 1> cotangents;
    bool any = false;
    for (const uint64_t id : step.result_ids) {
      any |= bool{cotangents.emplace_back(Take(id))};
    }
    if (!any) return OkStatus();
    Indices wanted;
    for (size_t i = 0; i < step.input_ids.size(); ++i) {
      const uint64_t id = step.input_ids[i];
      const bool is_result = i >= step.num_inputs;
      if (!(is_result ? sources_ : live_).contains(id)) continue;
      if (is_result) cotangents_.erase(id);  // The step gives the new total.
      wanted.push_back(i);
    }
    TP_RETURN_IF_ERROR(step.fault);
    const BackwardRequest request = {cotangents, wanted, replicas};
    Tensors pulled;
    if (step.call) {
      Call call(*step.call);
      step.Restore(call);
      TP_ASSIGN_OR_RETURN(pulled, Derive(step, call, request, cotangents[0]));
    } else {
      TP_ASSIGN_OR_RETURN(pulled, step.DeriveProgram(context_, request));
    }
    cotangents.clear();
    for (size_t i = 0; i < wanted.size(); ++i) {
      TP_RETURN_IF_ERROR(Add(step.input_ids[wanted[i]], std::move(pulled[i])));
    }
    return OkStatus();
  }

  // As PullBack, but it may overwrite `first`, the cotangent of the first
  // result, or add to the total of input 0 and give null for that.
  StatusOr<Tensors> Derive(const Step& step, const Call& call,
                           const BackwardRequest& request, TensorRef& first) {
    const std::span<const size_t> wanted = request.wanted;
    const bool wants_first = !wanted.empty() && wanted[0] == 0;
    if (wants_first && ReadsPart(call)) {
      TensorRef& total = cotangents_[step.input_ids[0]];
      if (total) {
        TP_RETURN_IF_ERROR(AddToPart(context_, call, total, *first));
        return Tensors(1);
      }
    }
    if (!wants_first || !WritesPart(call)) {
      return PullBack(context_, call, request);
    }
    TP_ASSIGN_OR_RETURN(
        Tensors pulled,
        PullBack(context_, call,
                 {request.cotangents, wanted.subspan(1), replicas}));
    pulled.resize(1);
    TP_RETURN_IF_ERROR(ClearPart(context_, call, first, pulled[0]));
    pulled.insert(pulled.begin(), std::move(first));
    return pulled;
  }

  const Context& context_;
  const IdSet sources_;
  IdSet live_;  // The sources, and what depends on them.
  std::vector<std::shared_ptr<const Step>> path_;  // The last call first.
  std::unordered_map<uint64_t, TensorRef> cotangents_;
};

Status ReverseTape::Watch(const Context& context, Tensor& tensor) {
  if (used_) return AlreadyUsed();
  TP_RETURN_IF_ERROR(CheckDifferentiable(tensor));
  TP_RETURN_IF_ERROR(RefreshUnder(context, tensor));
  tracked_.Watch(tensor);
  return OkStatus();
}

Status ReverseTape::Record(const Context& outer, const Call& call) {
  Ids input_ids(call.inputs.size());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (DependsOn(call, i)) input_ids[i] = tracked_.Find(call.inputs[i]);
  }
  const size_t num_tracked =
      input_ids.size() - std::ranges::count(input_ids, 0);
  if (num_tracked == 0 || !HasDifferentiableResult(call)) return OkStatus();

  auto step = std::make_shared<Step>();
  Call& kept = step->call.emplace(call);
  step->attrs = Attrs(call.attrs);
  std::ranges::copy(step->attrs.get(), kept.attrs.begin());
  step->callback = Ref<Callback>(call.callback);
  step->differs = SeesComponents(*call.op, *call.device);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    const bool is_tracked = input_ids[i] != 0;
    if (is_tracked) step->fault.Update(tracked_.CheckCurrent(call.input(i)));
    TP_ASSIGN_OR_RETURN(
        kept.converted.emplace_back(),
        step->Keep(outer, saver_, call.input(i), i,
                   ReadsInput(call, i, is_tracked, num_tracked)));
    kept.inputs[i] = kept.converted.back().get();
  }
  size_t place = call.inputs.size();
  for (Result& result : kept.results) {
    step->result_ids.push_back(
        IsDifferentiable(result.dtype) ? tracked_.Track(*result.tensor) : 0);
    TP_ASSIGN_OR_RETURN(result.tensor, step->Keep(outer, saver_, *result.tensor,
                                                  place++, ReadsResults(call)));
  }
  step->input_ids = std::move(input_ids);
  steps_.push_back(std::move(step));
  return OkStatus();
}

StatusOr<Tensors> ReverseTape::RunAsOneStep(const Context& outer,
                                            const Program& program,
                                            SignatureCache& derived,
                                            Args inputs) {
  auto step = std::make_shared<Step>();
  Indices tracked;
  CacheKey key;
  for (const TpTensor* input : inputs) {
    const uint64_t id =
        IsDifferentiable(input->dtype) ? tracked_.Find(input) : 0;
    if (id != 0) {
      tracked.push_back(step->input_ids.size());
      step->fault.Update(tracked_.CheckCurrent(*Tensor::From(input)));
    }
    step->input_ids.push_back(id);
    key.Add(id != 0);
  }
  const auto build = [&] {
    auto made = std::make_shared<ProgramDerivative>();
    return made->Build(Context(&outer), program, tracked).ok() ? made : nullptr;
  };
  step->program = *derived.Get<ProgramDerivative>(key, build);
  if (step->program == nullptr) return Declined();

  Tensors saved;
  TP_ASSIGN_OR_RETURN(Tensors outputs,
                      step->program->Run(outer, inputs, saved));
  step->differs = step->program->differs();
  step->num_inputs = inputs.size();
  for (const TensorRef& value : saved) {
    TP_RETURN_IF_ERROR(
        step->Keep(outer, saver_, *value, 0, /*is_read=*/true).status());
  }
  for (size_t i = 0; i < program.num_results(); ++i) {
    step->result_ids.push_back(
        step->program->Tracks(i) ? tracked_.Track(*outputs[i]) : 0);
    step->input_ids.push_back(step->result_ids.back());
  }
  steps_.push_back(std::move(step));
  return outputs;
}

void ReverseTape::RecordRead(Variable& variable, Tensor& value) {
  if (!WatchesVariables() || used_ || !IsDifferentiable(value.dtype)) return;
  VariableReads& reads = reads_[&variable];
  reads.variable = Ref<Variable>(&variable);
  reads.ids.push_back(tracked_.Track(value));
  reads.varies |= value.varies;
}

StatusOr<Tensors> ReverseTape::Gradient(const Context& context,
                                        const Request& request) {
  if (used_) return AlreadyUsed();
  std::vector<Source> sources;
  for (const TpTensor* source : request.sources) {
    sources.push_back(
        {{tracked_.FindSource(*Tensor::From(source))}, source->varies});
  }
  for (const TpVariable* variable : request.variables) {
    auto& [ids, varies] = sources.emplace_back();
    if (const auto found = reads_.find(variable); found != reads_.end()) {
      ids.assign(found->second.ids.begin(), found->second.ids.end());
      varies = found->second.varies;
    }
  }
  IdSet source_ids;
  for (const Source& source : sources) {
    source_ids.insert(source.ids.begin(), source.ids.end());
  }
  source_ids.erase(0);

  const ContextWithout others(context, *this);
  Pass pass(others.get(), std::move(source_ids));
  Ids targets;
  Tensors seeds(request.targets.size());
  std::vector<uint32_t> varies(seeds.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    Tensor& target = *Tensor::From(request.targets[i]);
    TP_RETURN_IF_ERROR(RefreshUnder(context, target));
    if (target.varies != 0) pass.replicas = Replicas::kShares;
    if (targets.emplace_back(tracked_.Find(&target)) == 0) continue;
    TP_RETURN_IF_ERROR(tracked_.CheckCurrent(target));
    const TpTensor* given = request.seeds.empty() ? nullptr : request.seeds[i];
    TP_ASSIGN_OR_RETURN(seeds[i], Seed(others.get(), target, given));
    varies[i] = target.varies | seeds[i]->varies;
    if (varies[i] != 0 || request.by_parts) pass.replicas = Replicas::kShares;
  }

  IdSet wanted(targets.begin(), targets.end());
  wanted.erase(0);
  if ((flags_ & TP_TAPE_PERSISTENT) != 0) {
    pass.Select(steps_, std::move(wanted));
  } else {
    used_ = true;
    tracked_.Clear();
    saver_ = {};
    reads_.clear();
    pass.Select(std::exchange(steps_, {}), std::move(wanted));
  }
  if (pass.needs_missed && tracked_.MissedAny(request.variables)) {
    return TrackedValues::MissedError();
  }
  const bool in_shares =
      pass.replicas == Replicas::kShares && !request.by_parts;
  for (size_t i = 0; i < seeds.size(); ++i) {
    TensorRef seed = std::move(seeds[i]);
    if (!pass.Reaches(targets[i])) continue;
    if (in_shares) {
      const Scope s = ScopeOn(others.get(), *seed);
      TP_ASSIGN_OR_RETURN(
          seed, DivideAmongReplicas(s, s.Of(seed.get()), varies[i]).value());
    }
    TP_RETURN_IF_ERROR(pass.Add(targets[i], std::move(seed)));
  }
  TP_RETURN_IF_ERROR(pass.Run());

  Tensors gradients;
  for (const Source& source : sources) {
    TensorRef& total = gradients.emplace_back();
    for (const uint64_t id : source.ids) {
      TP_ASSIGN_OR_RETURN(total,
                          Sum(others.get(), std::move(total), pass.Take(id)));
    }
    if (!total || !in_shares) continue;
    const uint32_t apart = source.varies | VariesOn(total->home(), request);
    const Scope s = ScopeOn(others.get(), *total);
    TP_ASSIGN_OR_RETURN(total,
                        SumOverReplicas(s, s.Of(total.get()), apart).value());
  }
  return gradients;
}

}  // namespace tensorplug
