#include "core/gradient/reverse.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/base/attrs.h"
#include "core/dispatch/dispatch.h"
#include "core/gradient/movement.h"

namespace tensorplug {
namespace {

using Ids = absl::InlinedVector<uint64_t, 3>;
using IdSet = std::unordered_set<uint64_t>;
using Indices = absl::InlinedVector<size_t, 3>;

// A value that a derivative will read, as it was then.
struct Saved {
  Tensor* tensor;
  uint32_t version;
};

Status Spent() {
  return Fail(TP_FAILED_PRECONDITION,
              "the tape has given its gradients and freed what it saved; make "
              "it persistent to use it again");
}

bool AnyIn(const Ids& ids, const IdSet& set) {
  return std::ranges::any_of(ids,
                             [&](uint64_t id) { return set.contains(id); });
}

// Where no op could make zeros of its type, only the tensor itself can stand
// for it.
TensorRef TypeOnly(Tensor& tensor) {
  if (tensor.is_scalar() || tp_num_elements(&tensor) <= 0) {
    return TensorRef(&tensor);
  }
  TensorRef type = Tensor::Slot(tensor.home(), tensor.dtype, tensor.dims());
  type->varies = tensor.varies;
  return type;
}

// Either may be null, and may be overwritten if nothing else holds it.
StatusOr<TensorRef> Sum(const Context& context, TensorRef a, TensorRef b) {
  if (!a || !b) return a ? std::move(a) : std::move(b);
  Call call(BuiltIn<"add">());
  call.inputs = {a.get(), b.get()};
  call.donated = 0b11;
  return Dispatch(context, call);
}

StatusOr<TensorRef> Seed(const Context& context, const Tensor& target,
                         const TpTensor* given) {
  if (given != nullptr) {
    auto seed = Fitted(context, *Tensor::From(given), target);
    TP_RETURN_IF_ERROR(Prefixed("a seed", seed.status()));
    return seed;
  }
  const OnDeviceOf s(context, target);
  if (!IsKnown(target.dims())) return s->Run<"ones_like">({s(&target)}).value();
  return s->Run<"ones">({}, {target.dims(), target.dtype}).value();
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

struct ReverseTape::Node {
  explicit Node(const Call& given)
      : call(*given.op), attrs(given.attrs), callback(given.callback) {
    call.device = given.device;
    call.attrs.assign(attrs.get().begin(), attrs.get().end());
    call.callback = given.callback;
    call.operands = given.operands;
    call.dtype = given.dtype;
    call.shape = given.shape;
    call.varies = given.varies;
  }

  TensorRef Keep(Tensor& tensor, bool is_read) {
    differs |= tensor.varies != 0;
    if (!is_read) return TypeOnly(tensor);
    saved.push_back({&tensor, tensor.version()});
    return TensorRef(&tensor);
  }

  Status CheckSaved() const {
    for (const auto& [tensor, version] : saved) {
      if (tensor->version() == version) continue;
      return Fail(TP_FAILED_PRECONDITION,
                  "the derivative of {} needs a {} that has since been written "
                  "to; write to a copy instead",
                  call.op->name, Type::Of(*tensor).Text());
    }
    return fault;
  }

  Call call;
  const Attrs attrs;
  const Ref<Callback> callback;
  absl::InlinedVector<TensorRef, 3> inputs;
  absl::InlinedVector<TensorRef, 1> results;
  absl::InlinedVector<Saved, 2> saved;
  Ids input_ids;  // 0 where untracked; likewise below.
  Ids result_ids;
  Status fault;
  bool differs = false;  // Between the components of its device.
};

// One computation of gradients.
class ReverseTape::Pass {
 public:
  Pass(const Context& context, IdSet sources)
      : context_(context), sources_(std::move(sources)), live_(sources_) {}

  // Keeps the nodes that lead from a source to a target.
  void Select(std::vector<std::shared_ptr<const Node>> nodes, IdSet wanted) {
    for (const auto& node : nodes) {
      if (!AnyIn(node->input_ids, live_)) continue;
      for (const uint64_t id : node->result_ids) {
        if (id != 0) live_.insert(id);
      }
    }
    for (; !nodes.empty(); nodes.pop_back()) {
      const Node& node = *nodes.back();
      if (!AnyIn(node.result_ids, wanted)) continue;
      for (const uint64_t id : node.input_ids) {
        if (id != 0) wanted.insert(id);
      }
      if (!AnyIn(node.input_ids, live_)) continue;
      if (node.differs) replicas = Replicas::kApart;
      path_.push_back(std::move(nodes.back()));
    }
  }

  bool Reaches(uint64_t id) const { return live_.contains(id); }

  Status Add(uint64_t id, TensorRef cotangent) {
    TensorRef& total = cotangents_[id];
    TP_ASSIGN_OR_RETURN(total,
                        Sum(context_, std::move(total), std::move(cotangent)));
    return OkStatus();
  }

  Status Run() {
    for (std::shared_ptr<const Node>& node : path_) {
      TP_RETURN_IF_ERROR(Visit(*node));
      node.reset();
    }
    return OkStatus();
  }

  // Forgets it, unless it is a source's.
  TensorRef Take(uint64_t id) {
    const auto found = cotangents_.find(id);
    if (found == cotangents_.end()) return {};
    TensorRef cotangent = found->second;
    if (!sources_.contains(id)) cotangents_.erase(found);
    return cotangent;
  }

  Replicas replicas = Replicas::kAsOne;

 private:
  Status Visit(const Node& node) {
    absl::InlinedVector<TensorRef, 1> cotangents;
    bool any = false;
    for (const uint64_t id : node.result_ids) {
      any |= bool{cotangents.emplace_back(Take(id))};
    }
    if (!any) return OkStatus();
    TP_RETURN_IF_ERROR(node.CheckSaved());
    Indices wanted;
    for (size_t i = 0; i < node.input_ids.size(); ++i) {
      if (live_.contains(node.input_ids[i])) wanted.push_back(i);
    }
    TP_ASSIGN_OR_RETURN(Tensors pulled,
                        PullBack(context_, node.call, node.results, cotangents,
                                 wanted, replicas));
    cotangents.clear();
    for (size_t i = 0; i < wanted.size(); ++i) {
      TP_RETURN_IF_ERROR(Add(node.input_ids[wanted[i]], std::move(pulled[i])));
    }
    return OkStatus();
  }

  const Context& context_;
  const IdSet sources_;
  IdSet live_;  // The sources, and what depends on them.
  std::vector<std::shared_ptr<const Node>> path_;  // The last call first.
  std::unordered_map<uint64_t, TensorRef> cotangents_;
};

ReverseTape::ReverseTape(uint32_t flags) : flags_(flags) {}
ReverseTape::~ReverseTape() = default;

Status ReverseTape::Watch(const Context& context, Tensor& tensor) {
  if (spent_) return Spent();
  TP_RETURN_IF_ERROR(CheckDifferentiable(tensor));
  TP_RETURN_IF_ERROR(RefreshUnder(context, *this, tensor));
  ledger_.Watch(tensor);
  return OkStatus();
}

bool ReverseTape::Tracks(const Tensor& tensor) const {
  return ledger_.Find(&tensor) != 0;
}

Status ReverseTape::Record(const Context& /*outer*/, const Call& call,
                           std::span<const TensorRef> results) {
  Indices tracked;
  Ids input_ids(call.inputs.size());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (DependsOn(call, i)) input_ids[i] = ledger_.Find(call.inputs[i]);
    if (input_ids[i] != 0) tracked.push_back(i);
  }
  if (tracked.empty() || !AnyDifferentiable(results)) return OkStatus();

  auto node = std::make_shared<Node>(call);
  node->input_ids = std::move(input_ids);
  node->differs = SeesComponents(call);
  for (const size_t i : tracked) {
    node->fault.Update(ledger_.CheckCurrent(call.input(i)));
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    TensorRef& kept = node->inputs.emplace_back();
    if (call.inputs[i] != nullptr) {
      const bool is_read =
          ReadsInput(call, i, node->input_ids[i] != 0, tracked.size());
      kept = node->Keep(call.input(i), is_read);
    }
    node->call.inputs.push_back(kept.get());
  }
  for (const TensorRef& result : results) {
    node->results.push_back(node->Keep(*result, ReadsResults(call)));
    const bool varies_smoothly = IsDifferentiable(result->dtype);
    if (varies_smoothly) ledger_.Track(*result);
    node->result_ids.push_back(varies_smoothly ? result->id() : 0);
  }
  nodes_.push_back(std::move(node));
  return OkStatus();
}

Status ReverseTape::RecordRead(const Context& /*outer*/, Variable& variable,
                               Tensor& value) {
  if ((flags_ & TP_TAPE_WATCH_VARIABLES) == 0 || spent_ ||
      !IsDifferentiable(value.dtype)) {
    return OkStatus();
  }
  ledger_.Track(value);
  Reads& reads = reads_[&variable];
  reads.variable = Ref<Variable>(&variable);
  reads.ids.push_back(value.id());
  reads.varies |= value.varies;
  return OkStatus();
}

void ReverseTape::RecordWrite(Tensor& written) { ledger_.Update(written); }

StatusOr<Tensors> ReverseTape::Gradient(const Context& context,
                                        const Request& request) {
  if (spent_) return Spent();
  std::vector<Source> sources;
  for (const TpTensor* source : request.sources) {
    sources.push_back(
        {{ledger_.FindSource(*Tensor::From(source))}, source->varies});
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
    TP_RETURN_IF_ERROR(RefreshUnder(context, *this, target));
    if (targets.emplace_back(ledger_.Find(&target)) == 0) continue;
    TP_RETURN_IF_ERROR(ledger_.CheckCurrent(target));
    const TpTensor* given = request.seeds.empty() ? nullptr : request.seeds[i];
    TP_ASSIGN_OR_RETURN(seeds[i], Seed(others.get(), target, given));
    varies[i] = target.varies | seeds[i]->varies;
    if (varies[i] != 0 || request.by_parts) pass.replicas = Replicas::kApart;
  }

  IdSet wanted(targets.begin(), targets.end());
  wanted.erase(0);
  if ((flags_ & TP_TAPE_PERSISTENT) != 0) {
    pass.Select(nodes_, std::move(wanted));
  } else {
    spent_ = true;
    ledger_ = {};
    reads_.clear();
    pass.Select(std::exchange(nodes_, {}), std::move(wanted));
  }
  const bool in_shares = pass.replicas == Replicas::kApart && !request.by_parts;
  for (size_t i = 0; i < seeds.size(); ++i) {
    TensorRef seed = std::move(seeds[i]);
    if (!pass.Reaches(targets[i])) continue;
    if (in_shares) {
      TP_ASSIGN_OR_RETURN(seed,
                          Shared(others.get(), std::move(seed), varies[i]));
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
    TP_ASSIGN_OR_RETURN(total, Whole(others.get(), std::move(total), apart));
  }
  return gradients;
}

}  // namespace tensorplug
