#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_MESH_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_MESH_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "plugins/parallel/composite/components.h"

namespace tp::parallel {

// A position on one level of the mesh: component `index` of `count`.
struct Coordinate {
  int64_t index;
  int64_t count;
  auto operator<=>(const Coordinate&) const = default;
};

// The position of a leaf, from the outermost level inwards.
using Path = std::vector<Coordinate>;

// The leaves that one collective combines, which are called its members.
struct Group {
  size_t size() const { return paths.size(); }
  // The length of the piece that `member` gets if `length` is split level by
  // level, as `shard` does.
  int64_t Share(size_t member, int64_t length) const;

  // The path of every member, on only the levels that the collective spans.
  std::vector<Path> paths;
  // The members in this process: member `first + i` is leaf `leaves[i]`.
  std::vector<size_t> leaves;
  size_t first = 0;
};

// A composite device seen as a tree, whose leaves are plain devices:
// `parallel(parallel(a, b), c)` has the leaves a, b and c, and two levels. A
// collective acts on all the leaves, or on each group of leaves whose paths
// differ only on one level. The groups are worked out once, when the device
// opens.
//
// The constructor throws TP_INVALID_ARGUMENT if there are too many leaves, or
// if a nested device spans processes.
class Mesh {
 public:
  explicit Mesh(Components& components);

  const Component& leaf(size_t i) const { return leaves_[i]; }
  size_t num_leaves() const { return leaves_.size(); }
  size_t depth() const { return groups_.size() - 1; }
  // Equal for meshes of one shape, as in "((..).)".
  const std::string& layout() const { return layout_; }
  // The groups for an op's `level` attribute, which is none or not negative.
  std::span<const Group> GroupsOn(const TpAttr& level) const {
    return groups_[level.kind == TP_NONE ? 0 : level.i + 1];
  }

  // The part of `tensor` on each leaf.
  std::vector<Tensor> Flatten(const TpContext* context,
                              const TpTensor* tensor) const;
  // The inverse of Flatten. Each of `leaves` is moved to its device if need be.
  Parts Assemble(const Scope& scope, std::span<const Tensor> leaves) const;

 private:
  void Walk(const Component& component, const Path& path,
            std::vector<Path>& paths);

  Components& components_;
  std::vector<Component> leaves_;
  std::vector<size_t> first_leaves_;  // Of each component.
  std::string layout_;
  std::vector<std::vector<Group>> groups_;  // For all levels, then by level.
};

// The part of `tensor` on its first leaf.
Tensor FirstLeaf(const TpContext* context, Tensor tensor);

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_MESH_H_
