// From a traced program to one that is cut into pieces. Each pass takes time in
// proportion to the program, and none recurses.

#pragma once

#include <absl/functional/function_ref.h>

#include "core/record/recorder.h"

namespace tensorplug {

// The nodes that have effects or that `outputs` depend on, in order. A node
// that may not run is left out, as is whatever only it needs.
Nodes NeededNodes(
    const Graph& graph, std::span<const ValueId> outputs,
    absl::FunctionRef<bool(const Node&)> may_run = [](const Node&) {
      return true;
    });

// Drops identities, and nodes whose results nothing needs.
Graph Optimize(Graph graph);

// Marks the nodes that their devices compile. A node that its device declines
// is replaced by its parts, if the device takes them all. The result is
// optimized.
StatusOr<Graph> Lower(const Context& context, const Graph& graph);

// Nodes that run one after another. If `compiled`, they are a piece.
struct Group {
  // Null for what involves several devices or the user's code, and so runs on
  // the calling thread with nothing beside it.
  Device* device;
  bool compiled;
  Nodes nodes;
};

// Groups in the order in which they run. The group that has no device comes
// first. After it, groups on different devices are independent.
using Stage = std::vector<Group>;

// Cuts a lowered graph into as few stages as its dependencies allow. `late` is
// empty, or has a flag for each node. The flagged nodes get stages after all
// the others, which may leave a stage empty. No unflagged node may depend on
// them.
std::vector<Stage> Partition(const Graph& graph,
                             const std::vector<bool>& late = {});

// The program as people read it. `stages` is its graph's partition, or empty.
std::string Show(const Context& context, const Program& program,
                 std::span<const Stage> stages, TpFormat format);

// The first of its devices that has components in other processes, or null.
Device* SpanningDevice(const Graph& graph);

}  // namespace tensorplug
