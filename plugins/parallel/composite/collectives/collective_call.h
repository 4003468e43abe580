#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_COLLECTIVE_CALL_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_COLLECTIVE_CALL_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "plugins/parallel/composite/collectives/mesh.h"
#include "plugins/parallel/composite/collectives/network.h"

namespace tp::parallel {

// One call of a collective op, as one group of leaves sees it, with the steps
// that the algorithms are made of. The group's leaves are its members, numbered
// from 0. Those from begin() to end() are in this process, and the others are
// reached through `network`.
//
// An algorithm reads part(member) and sets result(member). Every step gives the
// same result wherever the members are, and combines parts in the order of the
// members. Parts whose shapes do not fit together are TP_INVALID_ARGUMENT.
struct CollectiveCall {
  // How much of its part member `from` sends to member `to`.
  using Lengths = std::function<int64_t(size_t from, size_t to)>;
  // Makes a member's result of what each member sent it.
  using Merge =
      std::function<Tensor(const TpContext*, const std::vector<Tensor>&)>;
  enum Input : uint8_t { kX, kLike };

  size_t size() const { return group.size(); }
  int64_t attr(size_t i) const { return call.attrs[i].i; }
  Ints shape(size_t member, Input input = kX) const;

  // The range of the members that are in this process. The functions from
  // `leaf` to `SetAllResults` apply only to those.
  size_t begin() const { return group.first; }
  size_t end() const { return group.first + group.leaves.size(); }
  size_t leaf(size_t member) const { return group.leaves[member - begin()]; }
  const Component& component(size_t member) const {
    return mesh.leaf(leaf(member));
  }
  const Tensor& part(size_t member, Input input = kX) const {
    return inputs[input][leaf(member)];
  }
  Tensor& result(size_t member) const { return results[leaf(member)]; }
  void SetAllResults(const Tensor& value) const;

  // Throws if the parts differ in shape on any axis but `free_axis`.
  void CheckShapes(int64_t free_axis = -1) const;

  // These return one tensor for all members, which may be on any device.
  Tensor Reduce(std::string_view reduction) const;
  Tensor Gather(int64_t axis) const;
  Tensor Broadcast(size_t root) const;
  // These set the result of each member in this process.
  void ReduceScatter(std::string_view reduction, int64_t axis,
                     const Lengths& lengths) const;
  // A ReduceScatter in which each member reduces its own piece.
  void ReducePieces(std::string_view reduction, int64_t axis,
                    const Lengths& lengths) const;
  void AllToAll(int64_t split_axis, int64_t concat_axis,
                const Lengths& lengths) const;

  const Scope& scope;
  Components& components;
  const Mesh& mesh;
  const Group& group;
  const TpCall& call;
  std::span<const std::vector<Tensor>> inputs;  // By input, then by leaf.
  std::span<Tensor> results;                    // By leaf.
  // Both are set only if some members are in other processes. `shapes` has the
  // dimensions of each input of each member, one after another.
  Network* network = nullptr;
  Ints shapes;

 private:
  std::vector<Tensor> Split(const Tensor& x, size_t from, int64_t axis,
                            const Lengths& lengths) const;
  void Exchange(int64_t axis, const Lengths& lengths, const Merge& merge) const;

  // These need all the members in this process.
  bool HasManySmallPieces() const;
  // Cuts `x` by `lengths(0, member)`, and gives each member its piece.
  void Scatter(const Tensor& x, int64_t axis, const Lengths& lengths) const;
  // An all-to-all that splits and joins on one axis.
  void Shuffle(int64_t axis, const Lengths& lengths) const;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_COLLECTIVE_CALL_H_
