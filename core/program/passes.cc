#include "core/program/passes.h"

#include <algorithm>
#include <numeric>

#include "core/program/trace.h"

namespace tensorplug {
namespace {

// The index of the input that the node's first result equals, or -1.
int IdentityOf(const Graph& graph, const Node& node) {
  if (node.op->def.identity == nullptr) return -1;
  const Type& to = graph.values[node.result].type;
  const int input = node.op->def.identity(node.attrs.get(), to.shape);
  if (input < 0) return -1;
  const Type& from = graph.values[node.inputs[input]].type;
  return from.device == to.device && from.dtype == to.dtype &&
                 from.shape == to.shape
             ? input
             : -1;
}

}  // namespace

Nodes NeededNodes(const Graph& graph, std::span<const ValueId> outputs,
                  absl::FunctionRef<bool(const Node&)> may_run) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId output : outputs) needed[output] = true;
  Nodes nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto results = needed.begin() + node->result;
    const bool used =
        std::count(results, results + node->num_results, true) != 0;
    if (!(used || node->op->def.has_effects) || !may_run(*node)) continue;
    for (const ValueId input : node->inputs) {
      if (input != TP_NO_VALUE) needed[input] = true;
    }
    nodes.push_back(&*node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

Graph Optimize(Graph graph) {
  std::vector<ValueId> same(graph.values.size());
  std::iota(same.begin(), same.end(), 0);
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) {
      if (input != TP_NO_VALUE) input = same[input];
    }
    if (const int first = IdentityOf(graph, node); first >= 0) {
      std::copy_n(&node.inputs[first], node.num_results, &same[node.result]);
    }
  }
  for (ValueId& output : graph.outputs) output = same[output];
  std::vector<Node> kept;
  for (const Node* node : NeededNodes(graph, graph.outputs)) {
    kept.push_back(*node);
  }
  graph.nodes = std::move(kept);
  return graph;
}

StatusOr<Graph> Lower(const Context& context, const Graph& graph) {
  Trace trace({}, /*lowers=*/true);
  TP_ASSIGN_OR_RETURN(Graph lowered,
                      trace.Retrace(context, graph, trace.AddInputsOf(graph)));
  return Optimize(std::move(lowered));
}

}  // namespace tensorplug
