#include "core/program/partition.h"

#include <algorithm>
#include <climits>

namespace tensorplug {
namespace {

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

std::vector<Stage> Partition(const Graph& graph,
                             const std::vector<bool>& late) {
  return Partitioner(graph, late).Stages();
}

}  // namespace tensorplug
