#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_MESH_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_MESH_H_

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "tensorplug/plugin.hpp"

namespace tp::sharded {

using Shape = std::vector<int64_t>;

// A set of levels of the mesh. Bit 0 is the outermost.
using Levels = uint32_t;

// Where an axis is cut: member i has the range from entry i to entry i + 1.
using Cuts = std::vector<int64_t>;

// The composite device under a sharded one, as a grid with an axis for each
// level of nesting. The "members" of a set of levels are the places in those
// axes of the grid, numbered in row-major order.
class Mesh {
 public:
  // On a mesh that spans processes, all of them must call this together.
  explicit Mesh(TpDevice& device);

  TpDevice* device() const { return device_; }
  bool spans_processes() const {
    return device_->total_components != device_->num_components;
  }
  int depth() const { return static_cast<int>(counts_.size()); }
  // The levels that have more than one member. Nothing is split on the others.
  Levels levels() const { return levels_; }

  int64_t CountMembers(Levels levels) const;
  // The member of `subset` that a member of `levels` lies in.
  int64_t Project(int64_t member, Levels levels, Levels subset) const;
  // As `shard` cuts an axis: level by level, with the longer pieces first.
  Cuts EvenCuts(Levels levels, int64_t length) const;

  // A tensor without elements. Its shape on member i of `levels` is (0, i), so
  // a component can tell its place even while it traces a program.
  const Tensor& Marker(Levels levels) const { return markers_.at(levels); }

  // A tensor on the mesh with a copy of `make(i)` on member i of `levels`. Only
  // the members in this process are asked for, some more than once.
  using Maker = std::function<Tensor(int64_t member)>;
  Tensor Pack(const TpContext* context, Levels levels, const Maker& make) const;

 private:
  Tensor PackFrom(const TpContext* context, TpDevice& device, Levels levels,
                  int64_t member, const Maker& make) const;

  TpDevice* const device_;
  Shape counts_;  // By level.
  Levels levels_ = 0;
  std::map<Levels, Tensor> markers_;
};

// A tensor of bool on the CPU, with a shape that has a 0.
Tensor EmptyOnHost(const TpContext* context, Ints shape);

// The parts of a tensor on a composite device. Empty on any other.
std::vector<Tensor> PartsOf(const TpContext* context, const Tensor& tensor);

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_MESH_H_
