// Which values of a program are still to be read, so that a write can tell
// whether it may change a buffer in place.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_LIVENESS_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_LIVENESS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "plugins/cpu/compile/graph.h"

namespace tp::cpu {

// The part of `x` that an `update` node writes.
Operand RegionOf(const Operand& x, const TpNode& update);

// Follows the lowering of a program. Call Define for each value once it has its
// operand.
class Liveness {
 public:
  // The values that view the same memory as a write, and are read after it.
  struct Viewers {
    // These need the old elements, so they must be copied first.
    std::vector<int32_t> readers;
    // These are only waiting to have the written view assigned back to them, as
    // `c` is after `c[i][j] = x`. They lose nothing if it is written in place.
    std::vector<int32_t> bases;
  };

  // `values` has the operand of each of the program's values.
  Liveness(const Graph& graph, const std::vector<Operand>& values);

  // `node` is null for an argument or a copied reader.
  void Define(int32_t value, const TpNode* node = nullptr);

  // Whether the node at `position` is the only one to read the value.
  bool IsOnlyReadAt(int32_t value, int32_t position) const {
    return uses_[value].last == position && uses_[value].before_last == kNone;
  }

  // For the node at `position`, which writes to its input 0. Empty if copying
  // the readers would cost as much as copying that input.
  std::optional<Viewers> ViewersAt(int32_t position);

 private:
  // The positions of the nodes that read a value. A result is read at the end.
  struct Uses {
    int32_t last = kNone;
    int32_t before_last = kNone;
  };
  // The elements that a `slice` node chose, and the slice that it took them
  // from, or kNone.
  struct Cut {
    Operand elements;
    int32_t outer;
  };

  bool IsBaseOf(int32_t value, int32_t view, int32_t position) const;

  const Graph& graph_;
  const std::vector<Operand>& values_;
  std::vector<Uses> uses_;         // By value.
  std::vector<int32_t> last_cut_;  // By value: among `cuts_`, or kNone.
  std::vector<Cut> cuts_;
  // By storage. Values that are dead, or have moved, are dropped when met.
  std::vector<std::vector<int32_t>> viewers_;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_LIVENESS_H_
