// Which nodes run together, a tile at a time.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_FUSION_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_FUSION_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "plugins/cpu/compile/graph.h"

namespace tp::cpu {

// Bounds the room that a loop needs for its tiles.
inline constexpr size_t kMaxFusedNodes = 48;

// The nodes that make one step of a run: a kernel, a copy, a write, or a loop
// of maps (elementwise ops). A loop may also hold folds (reductions along
// rows), or else start with one product. Each value in a loop has `rows`
// elements, or `rows * length`.
struct Group {
  // A buffer that an earlier step filled. A revision is listed as its storage.
  struct Read {
    static constexpr int32_t kNever = std::numeric_limits<int32_t>::max();

    int32_t buffer;
    // From this node on, an output of the same size may be written over the
    // buffer.
    int32_t free_from;
  };
  // A buffer that must be in memory. The others exist only as tiles.
  struct Write {
    int32_t buffer;
    int32_t node;
  };

  // Whether `write` may use the memory of `read`, in the same group.
  static bool MayOverwrite(const Graph& graph, const Write& write,
                           const Read& read);

  Node::Kind kind;  // kMap, kFold or kProduct for the three kinds of loop.
  std::vector<int32_t> nodes;
  int64_t rows = 0;
  int64_t length = 1;
  std::vector<Read> reads;
  std::vector<Write> writes;
  // A buffer of `writes` that may hold the product until the maps overwrite it,
  // or kNone.
  int32_t product_buffer = kNone;
};

// Returns the groups, each after those whose results it reads, and before any
// write over what it reads.
std::vector<Group> Fuse(const Graph& graph);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_FUSION_H_
