// From a traced graph to the one that its devices are to run. Each pass takes
// time in proportion to the graph, and none recurses.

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

}  // namespace tensorplug
