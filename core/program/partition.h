// Cutting a graph into stages and pieces, in time proportional to its size.

#pragma once

#include "core/execute/graph.h"

namespace tensorplug {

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

}  // namespace tensorplug
