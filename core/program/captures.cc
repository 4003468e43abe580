#include "core/program/captures.h"

#include <algorithm>
#include <mutex>

#include "core/execute/indirect.h"
#include "core/execute/mirror.h"
#include "core/program/passes.h"
#include "core/program/trace.h"

namespace tensorplug {
namespace {

// What is known of a value before any call.
struct Facts {
  bool known = false;    // It follows from literals and unexposed captures.
  bool changes = false;  // One of those has been written to.
  double bytes = 0;      // The size of the captured tensors behind it.
  bool folded = false;
};

double BytesOf(const Type& type) {
  return static_cast<double>(CountOf(type.shape)) * ItemSize(type.dtype);
}

// A compiler fuses views and elementwise ops into the ops that read them. So
// storing such a result saves time only if it is no larger than the captured
// tensors that it is made of, which take `bytes`.
bool IsWorthFolding(const Graph& graph, const Node& node, double bytes) {
  const bool grows = BytesOf(graph.values[node.result].type) > bytes;
  if (node.op->def.view != nullptr) return !node.compiled && !grows;
  return !(node.compiled && grows && node.op->cost == TP_COST_INPUTS);
}

// Works out the nodes' results, from what is known of the inputs.
void PropagateFacts(const Graph& graph, std::vector<Facts>& values) {
  for (const Node& node : graph.nodes) {
    Facts result = {.known = !node.op->def.has_effects &&
                             (node.op->flags & TP_OP_COLLECTIVE) == 0};
    for (const ValueId input : node.inputs) {
      if (input == TP_NO_VALUE) continue;
      result.known &=
          values[input].known || graph.values[input].kind == Value::kLiteral;
      result.changes |= values[input].changes;
      result.bytes += values[input].bytes;
    }
    for (int32_t i = 0; i < node.num_results; ++i) {
      result.known &= IsKnown(graph.values[node.result + i].type.shape);
    }
    result.folded = result.known && result.bytes > 0 && node.num_results > 0 &&
                    IsWorthFolding(graph, node, result.bytes);
    std::fill_n(values.begin() + node.result, node.num_results, result);
  }
}

// Which values the nodes read, or are among `outputs`.
std::vector<bool> ReadBy(const Graph& graph, const Nodes& nodes,
                         std::span<const ValueId> outputs) {
  std::vector<bool> read(graph.values.size());
  for (const ValueId output : outputs) read[output] = true;
  for (const Node* node : nodes) {
    for (const ValueId input : node->inputs) {
      if (input != TP_NO_VALUE) read[input] = true;
    }
  }
  return read;
}

Nodes NodesBehind(const Graph& graph, std::span<const ValueId> values) {
  return NeededNodes(graph, values, [](const Node& node) {
    return !node.op->def.has_effects;
  });
}

// Computes values that depend only on constants and literals.
StatusOr<Tensors> Evaluate(const Context& context, const Graph& graph,
                           std::span<const ValueId> values) {
  if (values.empty()) return Tensors();
  std::vector<ValueId> inputs;
  const Graph part =
      Subgraph(graph, NodesBehind(graph, values), inputs, values);
  std::vector<const TpTensor*> constants(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    constants[i] = graph.values[inputs[i]].constant.get();
  }
  TP_ASSIGN_OR_RETURN(Tensors results, Replay(context, part, constants));
  for (TensorRef& result : results) {
    TP_ASSIGN_OR_RETURN(result, Resolve(context, *result));
  }
  return results;
}

}  // namespace

StatusOr<std::shared_ptr<const Plan>> PlanCache::Get(const Context& context) {
  if (lock_.lock()) {
    // What a fork left half changed cannot be destroyed, so it is abandoned.
    final_plan_ = nullptr;
    std::construct_at(&plan_);
    std::construct_at(&written_);
    std::construct_at(&watched_);
    std::construct_at(&folded_);
    std::construct_at(&unfolded_);
  }
  const std::lock_guard lock(lock_, std::adopt_lock);
  if (plan_ != nullptr) {
    TP_ASSIGN_OR_RETURN(const bool is_current, Update(context));
    if (is_current) [[likely]] {
      return plan_;
    }
  }
  plan_ = nullptr;
  TP_RETURN_IF_ERROR(Compile(context));
  if (watched_.empty()) final_plan_ = plan_.get();
  return plan_;
}

StatusOr<bool> PlanCache::Update(const Context& context) {
  std::vector<std::pair<Watched*, uint64_t>> changed;
  bool must_compile = false;
  for (Watched& watched : watched_) {
    TP_RETURN_IF_ERROR(CatchUp(context, *watched.tensor));
    const uint64_t stamp = ValueBehind(*watched.tensor)->stamp();
    if (stamp == watched.stamp) [[likely]] {
      continue;
    }
    changed.emplace_back(&watched, stamp);
    must_compile |= stamp == 0 || !written_.contains(watched.tensor);
  }
  if (changed.empty()) return true;
  if (must_compile) {
    plan_ = nullptr;
    for (const auto& entry : changed) written_.insert(entry.first->tensor);
    return false;
  }
  std::vector<Facts> values(unfolded_.values.size());
  for (const auto& entry : changed) values[entry.first->id].changes = true;
  PropagateFacts(unfolded_, values);
  std::vector<ValueId> outdated;
  for (const Folded& folded : folded_) {
    if (values[folded.id].changes) outdated.push_back(folded.id);
  }
  TP_ASSIGN_OR_RETURN(Tensors fresh, Evaluate(context, unfolded_, outdated));
  auto next = fresh.begin();
  for (const Folded& folded : folded_) {
    if (!values[folded.id].changes) continue;
    TP_RETURN_IF_ERROR(Replace(context, *folded.root, std::move(*next++)));
  }
  for (const auto& [watched, stamp] : changed) watched->stamp = stamp;
  return true;
}

Status PlanCache::Compile(const Context& context) {
  watched_.clear();
  folded_.clear();
  unfolded_ = {};
  TP_ASSIGN_OR_RETURN(Graph graph, Lower(context, Optimize(traced_)));
  std::vector<Facts> values(graph.values.size());
  std::vector<Watched> captured;
  for (const ValueId id : std::span(graph.inputs).last(graph.num_constants)) {
    Tensor& tensor = *graph.values[id].constant;
    values[id].known = true;
    if (tensor.is_scalar()) continue;
    TP_RETURN_IF_ERROR(CatchUp(context, tensor));
    // Resolve may give the root another tensor, with another stamp. So it comes
    // before the stamp is read.
    if (tensor.indirect() && CoversOwner(tensor)) {
      TP_RETURN_IF_ERROR(Resolve(context, tensor).status());
    }
    const uint64_t stamp = ValueBehind(tensor)->stamp();
    captured.push_back({&tensor, id, stamp});
    values[id] = {.known = stamp != 0,
                  .changes = stamp == 0 || written_.contains(&tensor),
                  .bytes = std::abs(BytesOf(graph.values[id].type))};
  }
  PropagateFacts(graph, values);

  const Nodes kept = NeededNodes(graph, graph.outputs, [&](const Node& node) {
    return node.num_results == 0 || !values[node.result].folded;
  });
  const std::vector<bool> read = ReadBy(graph, kept, graph.outputs);
  std::vector<ValueId> folded;
  for (ValueId id = 0; id < std::ssize(values); ++id) {
    if (read[id] && values[id].folded) folded.push_back(id);
  }
  TP_ASSIGN_OR_RETURN(const Tensors results, Evaluate(context, graph, folded));
  const std::vector<bool> folded_from =
      ReadBy(graph, NodesBehind(graph, folded), {});
  if (std::ranges::any_of(folded,
                          [&](ValueId id) { return values[id].changes; })) {
    unfolded_ = graph;
  }

  for (const Watched& capture : captured) {
    Value& value = graph.values[capture.id];
    value.changes = values[capture.id].changes;
    const bool is_constant = read[capture.id] && !value.changes;
    const bool may_change =
        capture.tensor->has_views() ||
        capture.tensor->device->hooks->export_dlpack != nullptr;
    if ((is_constant || folded_from[capture.id]) && may_change) {
      watched_.push_back(capture);
    }
    if (is_constant) {
      TP_ASSIGN_OR_RETURN(value.constant, Resolve(context, *capture.tensor));
    }
  }
  for (size_t i = 0; i < folded.size(); ++i) {
    Value& value = graph.values[folded[i]];
    value.kind = Value::kInput;
    value.changes = values[folded[i]].changes;
    value.constant = value.changes ? MakeIndirect(*results[i]) : results[i];
    if (value.changes) folded_.push_back({folded[i], value.constant});
    graph.inputs.push_back(folded[i]);
    ++graph.num_constants;
  }
  std::vector<Node> nodes;
  nodes.reserve(kept.size());
  for (const Node* node : kept) nodes.push_back(*node);
  graph.nodes = std::move(nodes);
  TP_ASSIGN_OR_RETURN(plan_, Plan::Compile(context, std::move(graph)));
  return OkStatus();
}

}  // namespace tensorplug
