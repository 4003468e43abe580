#include "core/program/passes.h"

#include <algorithm>
#include <climits>
#include <numeric>

#include "core/ops/table.h"
#include "core/program/trace.h"

namespace tensorplug {
namespace {

bool Is(const Node& node, Action action) { return node.op == &OpOf(action); }

// The input that the node's result equals, or TP_NO_VALUE.
ValueId Identity(const Graph& graph, const Node& node) {
  if (node.num_results != 1 || node.inputs.empty()) return TP_NO_VALUE;
  const Op* op = node.op;
  const bool update = op == &BuiltIn<"update">();
  const ValueId input = node.inputs[update ? 1 : 0];
  if (input == TP_NO_VALUE) return TP_NO_VALUE;
  const Type& from = graph.values[input].type;
  const Type& to = graph.values[node.result].type;
  if (from.device.get() != to.device.get() || from.dtype != to.dtype ||
      from.shape != to.shape) {
    return TP_NO_VALUE;
  }
  bool same = IsAnyOf<"copy", "astype", "positive", "stop_gradient">(*op) ||
              Is(node, Action::kTransfer);
  if (op == &BuiltIn<"permute_dims">()) {
    same = std::ranges::is_sorted(IntsOf(node.attrs[0]));
  } else if (update || op == &BuiltIn<"slice">()) {
    same = IsKnown(to.shape) &&
           std::ranges::all_of(IntsOf(node.attrs[2]),
                               [](int64_t step) { return step > 0; });
  } else if (IsAnyOf<"reshape", "expand_dims", "squeeze", "broadcast_to">(
                 *op)) {
    same = IsKnown(to.shape);
  }
  return same ? input : TP_NO_VALUE;
}

// Where a node runs within its stage.
enum Turn { kAlone, kOpByOp, kInPiece };

Turn TurnOf(const Graph& graph, const Node& node) {
  if (node.compiled) return kInPiece;
  const auto elsewhere = [&](ValueId input) {
    return input != TP_NO_VALUE &&
           graph.values[input].type.device.get() != node.device;
  };
  return ActionOf(*node.op) || (node.op->flags & TP_OP_COLLECTIVE) != 0 ||
                 std::ranges::any_of(node.inputs, elsewhere)
             ? kAlone
             : kOpByOp;
}

class Scheduler {
 public:
  explicit Scheduler(const Graph& graph)
      : graph_(graph), producers_(graph.values.size(), kNone) {
    for (const Node& node : graph.nodes) {
      std::fill_n(producers_.begin() + node.result, node.num_results,
                  places_.size());
      places_.push_back({.turn = TurnOf(graph, node)});
    }
    PlaceEarly();
    SinkCheapNodes();
  }

  std::vector<Stage> Stages() const {
    std::vector<Stage> stages;
    for (const Turn turn : {kAlone, kOpByOp, kInPiece}) {
      for (size_t i = 0; i < places_.size(); ++i) {
        if (places_[i].turn != turn) continue;
        stages.resize(std::max<size_t>(stages.size(), places_[i].stage + 1));
        Stage& stage = stages[places_[i].stage];
        const Node& node = graph_.nodes[i];
        Device* device = turn == kAlone ? nullptr : node.device;
        auto group = std::ranges::find_if(stage, [&](const Group& other) {
          return other.device == device && other.compiled == node.compiled;
        });
        if (group == stage.end()) {
          group = stage.insert(group, {device, node.compiled});
        }
        group->nodes.push_back(&node);
      }
    }
    return stages;
  }

 private:
  static constexpr size_t kNone = SIZE_MAX;

  struct Place {
    Turn turn;
    int stage = 0;
    bool cheap = false;  // It only views or fills, and from nothing computed.
    int latest = INT_MAX;
  };

  template <typename Visit>
  void ForEachProducer(size_t i, Visit visit) {
    for (const ValueId input : graph_.nodes[i].inputs) {
      if (input == TP_NO_VALUE || producers_[input] == kNone) continue;
      Place& producer = places_[producers_[input]];
      // How many stages must lie between the two.
      visit(producer, producer.turn > places_[i].turn ? 1 : 0);
    }
  }

  void PlaceEarly() {
    int last_host_call = 0;
    for (size_t i = 0; i < places_.size(); ++i) {
      const Node& node = graph_.nodes[i];
      Place& place = places_[i];
      place.cheap =
          node.compiled && (node.op->flags & (TP_OP_VIEW | TP_OP_CREATES)) != 0;
      ForEachProducer(i, [&](const Place& producer, int gap) {
        place.stage = std::max(place.stage, producer.stage + gap);
        place.cheap &= producer.cheap;
      });
      if (Is(node, Action::kHostCall)) {
        last_host_call = place.stage = std::max(place.stage, last_host_call);
      }
    }
  }

  // A piece should see `w.T` or `zeros` itself, not be handed the result.
  void SinkCheapNodes() {
    for (size_t i = places_.size(); i-- > 0;) {
      Place& place = places_[i];
      if (place.cheap && place.latest != INT_MAX) place.stage = place.latest;
      ForEachProducer(i, [&](Place& producer, int gap) {
        producer.latest = std::min(producer.latest, place.stage - gap);
      });
    }
  }

  const Graph& graph_;
  std::vector<size_t> producers_;  // By value.
  std::vector<Place> places_;      // By node.
};

}  // namespace

Graph Optimize(Graph graph) {
  std::vector<ValueId> same(graph.values.size());
  std::iota(same.begin(), same.end(), 0);
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) {
      if (input != TP_NO_VALUE) input = same[input];
    }
    if (Is(node, Action::kWithDerivative)) {
      std::copy(node.inputs.end() - node.num_results, node.inputs.end(),
                same.begin() + node.result);
    } else if (const ValueId input = Identity(graph, node);
               input != TP_NO_VALUE) {
      same[node.result] = input;
    }
  }

  std::vector<bool> needed(graph.values.size());
  for (ValueId& output : graph.outputs) needed[output = same[output]] = true;
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto results = needed.begin() + node->result;
    if (std::count(results, results + node->num_results, true) == 0 &&
        !Is(*node, Action::kHostCall)) {
      continue;
    }
    for (const ValueId input : node->inputs) {
      if (input != TP_NO_VALUE) needed[input] = true;
    }
    kept.push_back(std::move(*node));
  }
  std::reverse(kept.begin(), kept.end());
  graph.nodes = std::move(kept);
  return graph;
}

StatusOr<Graph> Lower(const Context& context, const Graph& graph) {
  Trace trace({}, /*lowers=*/true);
  Tensors inputs;
  for (const ValueId input : graph.inputs) {
    inputs.push_back(trace.AddArgument(graph.values[input].type));
  }
  const ContextWith within(context, trace);
  TP_ASSIGN_OR_RETURN(const Tensors outputs,
                      Replay(within.get(), graph, inputs));
  TP_ASSIGN_OR_RETURN(Graph lowered, trace.Finish(outputs));
  lowered.reads = graph.reads;
  lowered.writes = graph.writes;
  lowered.replaces = graph.replaces;
  return Optimize(std::move(lowered));
}

std::vector<Stage> Partition(const Graph& graph) {
  return Scheduler(graph).Stages();
}

}  // namespace tensorplug
