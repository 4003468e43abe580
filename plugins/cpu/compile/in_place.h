// Lowers `update`, `put` and `scatter_add` to writes in place, where nothing
// large needs the old elements.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_IN_PLACE_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_IN_PLACE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "plugins/cpu/compile/graph.h"
#include "plugins/cpu/compile/liveness.h"

namespace tp::cpu {

// A write may go to a temporary, or to an argument that a result replaces. In
// an argument it saves the old elements, so that a failed run can put them
// back.
class InPlace {
 public:
  // `values` has the operand of each of the program's values. A write updates
  // the entries that view its memory.
  InPlace(Graph& graph, std::vector<Operand>& values);

  // As Liveness::Define.
  void Define(int32_t value, const TpNode* node = nullptr) {
    liveness_.Define(value, node);
  }

  // These two lower the node at `position`, and return its result.
  Operand Update(int32_t position);
  // Empty if writing in place is impossible, or saves nothing over the op's
  // kernel, which copies input 0.
  std::optional<Operand> Scatter(int32_t position);
  // As Scatter, for three nodes from `position` on: a reshape that merges axes,
  // a `put` along the merged axis, and the reshape back. That is how a write
  // with several index arrays arrives. Empty for any other nodes.
  std::optional<Operand> ScatterOverAxes(int32_t position);

 private:
  // `scatter` indexes `count` axes of the input 0 of the node at `position`.
  std::optional<Operand> Scatter(int32_t position, const TpNode& scatter,
                                 int64_t count);
  // Prepares for the node at `position` to overwrite `touched` elements of its
  // input 0, by copying the values that still need the old elements. Returns
  // the values that are to see the new ones (Liveness::Viewers::bases). Empty
  // if the write cannot be done in place.
  std::optional<std::vector<int32_t>> Claim(int32_t position, int64_t touched);
  // `operands` are the node's other inputs. Returns `x` in the new revision.
  Operand Write(const TpNode& source, Operand x, Operand region,
                std::vector<Operand> operands,
                const std::vector<int32_t>& bases);

  Graph& graph_;
  std::vector<Operand>& values_;
  Liveness liveness_;
  // For each argument, how many more of its old elements may be saved. To save
  // more than the argument has would cost more than copying it.
  std::vector<int64_t> allowances_;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_IN_PLACE_H_
