// A composite device seen as a tree, whose leaves are plain devices.
// Collectives act on groups of leaves.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_MESH_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_MESH_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "plugins/parallel/composite/components.h"

namespace tp::parallel {

// The way down to a leaf: on each level, which of how many components.
struct Turn {
  int64_t index;
  int64_t count;
  auto operator<=>(const Turn&) const = default;
};
using Path = std::vector<Turn>;

// The members of one collective.
struct Group {
  size_t size() const { return paths.size(); }
  // What a member gets of `length`, split level by level as `shard` does.
  int64_t Share(size_t member, int64_t length) const;

  std::vector<Path> paths;     // Of every member, on the levels acted on.
  std::vector<size_t> leaves;  // Those in this process, which are consecutive
  size_t first = 0;            // members from this one on.
};

class Mesh {
 public:
  explicit Mesh(Components& components);

  const Place& leaf(size_t i) const { return leaves_[i]; }
  size_t num_leaves() const { return leaves_.size(); }
  size_t depth() const { return groups_.size() - 1; }
  // Equal for meshes of one shape, as in "((..).)".
  const std::string& layout() const { return layout_; }
  // `level` is the canonical attribute.
  std::span<const Group> GroupsOn(const TpAttr& level) const {
    return groups_[level.kind == TP_NONE ? 0 : level.i + 1];
  }

  std::vector<Tensor> Flatten(const TpContext* context,
                              const TpTensor* tensor) const;
  // Makes a tensor's parts of one tensor for each leaf, wherever those are.
  Parts Assemble(const Scope& scope, std::span<const Tensor> leaves) const;

 private:
  void Walk(const Place& place, const Path& path, std::vector<Path>& paths);

  Components& components_;
  std::vector<Place> leaves_;
  std::vector<size_t> first_leaves_;  // Of each component.
  std::string layout_;
  std::vector<std::vector<Group>> groups_;  // On all levels, then on each.
};

// The part on the first plain device below that of `tensor`.
Tensor FirstLeaf(const TpContext* context, Tensor tensor);

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_MESH_H_
