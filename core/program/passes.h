// From a traced program to one that is cut into pieces. Each pass takes time in
// proportion to the program, and none recurses.

#ifndef TENSORPLUG_CORE_PROGRAM_PASSES_H_
#define TENSORPLUG_CORE_PROGRAM_PASSES_H_

#include <vector>

#include "core/program/graph.h"

namespace tensorplug {

// Drops identities, and nodes whose results nothing needs.
Graph Optimize(Graph graph);

// Marks the nodes that their devices compile, after decomposing those for which
// that makes the difference. The result is optimized.
StatusOr<Graph> Lower(const Context& context, const Graph& graph);

// Nodes that run one after another. If `compiled`, they are a piece.
struct Group {
  // Null for what involves several devices or the user's code, and so runs on
  // the calling thread with nothing beside it.
  Device* device;
  bool compiled;
  std::vector<const Node*> nodes;
};

// Groups in the order in which they run. After the one that has no device,
// those of different devices are independent.
using Stage = std::vector<Group>;

// Cuts a lowered graph into as few stages as its dependencies allow.
std::vector<Stage> Partition(const Graph& graph);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_PROGRAM_PASSES_H_
