#include "core/program/passes.h"

#include <algorithm>
#include <climits>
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

// Where a node runs within its stage.
enum Position { kBetweenDevices, kOpByOp, kInPiece };

Position PositionOf(const Graph& graph, const Node& node) {
  if (node.compiled) return kInPiece;
  const auto elsewhere = [&](ValueId input) {
    return input != TP_NO_VALUE &&
           graph.values[input].type.device != node.device;
  };
  return node.op->def.internal || (node.op->flags & TP_OP_COLLECTIVE) != 0 ||
                 std::ranges::any_of(node.inputs, elsewhere)
             ? kBetweenDevices
             : kOpByOp;
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const std::vector<bool>& late)
      : graph_(graph), producers_(graph.values.size(), kNone) {
    for (const Node& node : graph.nodes) {
      std::fill_n(producers_.begin() + node.result, node.num_results,
                  places_.size());
      places_.push_back({.position = PositionOf(graph, node),
                         .late = !late.empty() && late[places_.size()]});
    }
    const int first_late = PlaceEarly(/*late=*/false, 0);
    PlaceEarly(/*late=*/true, first_late);
    SinkCheapNodes();
  }

  std::vector<Stage> Stages() const {
    std::vector<Stage> stages;
    for (const Position position : {kBetweenDevices, kOpByOp, kInPiece}) {
      for (size_t i = 0; i < places_.size(); ++i) {
        if (places_[i].position != position) continue;
        stages.resize(std::max<size_t>(stages.size(), places_[i].stage + 1));
        Stage& stage = stages[places_[i].stage];
        const Node& node = graph_.nodes[i];
        Device* device = position == kBetweenDevices ? nullptr : node.device;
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
    Position position;
    bool late;
    int stage = 0;
    bool cheap = false;  // A view or a fill, of cheap inputs only.
    int latest = INT_MAX;
  };

  template <typename Visit>
  void ForEachProducer(size_t i, Visit visit) {
    for (const ValueId input : graph_.nodes[i].inputs) {
      if (input == TP_NO_VALUE || producers_[input] == kNone) continue;
      Place& producer = places_[producers_[input]];
      // How many stages must lie between the two.
      visit(producer, producer.position > places_[i].position ? 1 : 0);
    }
  }

  // Places the nodes that are `late`, or else the others, from stage `first`
  // on. Returns the stage after their last.
  int PlaceEarly(bool late, int first) {
    int last_effect = 0;
    int end = first;
    for (size_t i = 0; i < places_.size(); ++i) {
      const Node& node = graph_.nodes[i];
      Place& place = places_[i];
      if (place.late != late) continue;
      place.stage = first;
      place.cheap =
          node.compiled && (node.op->flags & (TP_OP_VIEW | TP_OP_CREATES)) != 0;
      ForEachProducer(i, [&](const Place& producer, int gap) {
        place.stage = std::max(place.stage, producer.stage + gap);
        place.cheap &= producer.cheap;
      });
      if (node.op->def.has_effects) {
        last_effect = place.stage = std::max(place.stage, last_effect);
      }
      end = std::max(end, place.stage + 1);
    }
    return end;
  }

  // Moves a node such as `w.T` or `zeros` into the piece that first uses it.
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

std::vector<Stage> Partition(const Graph& graph,
                             const std::vector<bool>& late) {
  return Partitioner(graph, late).Stages();
}

Device* SpanningDevice(const Graph& graph) {
  for (const Ref<Device>& device : graph.devices) {
    if (device && device->holder().spans_processes()) return device.get();
  }
  return nullptr;
}

}  // namespace tensorplug
