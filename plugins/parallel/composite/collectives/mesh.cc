#include "plugins/parallel/composite/collectives/mesh.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include "support/device_facts.h"

namespace tp::parallel {
namespace {

constexpr size_t kMaxLeaves = 4096;

size_t CountLeaves(const TpDevice& device) {
  size_t count = 0;
  for (const TpDevice* part :
       std::span(device.components, device.num_components)) {
    count += support::IsComposite(*part) ? CountLeaves(*part) : 1;
  }
  return count;
}

std::vector<Tensor> Unpack(const TpContext* context, const Tensor& tensor) {
  std::vector<Tensor> parts(tensor->device->num_components);
  Check(api->unpack(context, tensor.get(), Out(parts), parts.size()));
  return parts;
}

void AppendLeaves(const TpContext* context, const Tensor& tensor,
                  std::vector<Tensor>& leaves) {
  if (!support::IsComposite(*tensor->device)) {
    leaves.push_back(tensor);
    return;
  }
  for (const Tensor& part : Unpack(context, tensor)) {
    AppendLeaves(context, part, leaves);
  }
}

// Packs the leaves of `device`, which start at `next`, and moves `next` past
// them. The leaf of a plain device is returned as it is.
Tensor Pack(const TpContext* context, TpDevice* device, const Tensor*& next) {
  if (!support::IsComposite(*device)) return *next++;
  std::vector<Tensor> parts;
  parts.reserve(device->num_components);
  for (size_t i = 0; i < device->num_components; ++i) {
    parts.push_back(Pack(context, device->components[i], next));
  }
  Tensor packed;
  Check(
      api->pack(context, device, Lend(parts).data, parts.size(), packed.out()));
  return packed;
}

// Groups the leaves whose paths differ only on `level`. A leaf that is not so
// deep is a group of its own.
std::vector<Group> GroupsAlong(const std::vector<Path>& paths, size_t level) {
  std::map<Path, Group> by_rest;
  for (size_t leaf = 0; leaf < paths.size(); ++leaf) {
    Path rest = paths[leaf];
    Path own;
    if (level < rest.size()) own = {std::exchange(rest[level], Coordinate{})};
    Group& group = by_rest[rest];
    group.paths.push_back(std::move(own));
    group.leaves.push_back(leaf);
  }
  std::vector<Group> groups;
  groups.reserve(by_rest.size());
  for (auto& [rest, group] : by_rest) groups.push_back(std::move(group));
  return groups;
}

// Adds the members in the other processes, which are all laid out alike and
// have one component each.
void AddPeers(const TpDevice& device, Group& group) {
  const std::vector<Path> own = std::exchange(group.paths, {});
  for (size_t process = 0; process < device.total_components; ++process) {
    for (Path path : own) {
      path[0].index = static_cast<int64_t>(process);
      group.paths.push_back(std::move(path));
    }
  }
  group.first = device.first_component * own.size();
}

}  // namespace

int64_t Group::Share(size_t member, int64_t length) const {
  for (const auto [index, count] : paths[member]) {
    length = length / count + (index < length % count ? 1 : 0);
  }
  return length;
}

Mesh::Mesh(Components& components) : components_(components) {
  const TpDevice& device = components.device();
  if (const size_t count = CountLeaves(device); count > kMaxLeaves) {
    throw Error(TP_INVALID_ARGUMENT,
                "it has " + std::to_string(count) +
                    " plain components in all, past the limit of " +
                    std::to_string(kMaxLeaves));
  }
  std::vector<Path> paths;
  for (size_t i = 0; i < components.size(); ++i) {
    first_leaves_.push_back(leaves_.size());
    Walk(components[i],
         {{static_cast<int64_t>(device.first_component + i),
           static_cast<int64_t>(device.total_components)}},
         paths);
  }
  Group all = {paths, std::vector<size_t>(paths.size())};
  std::iota(all.leaves.begin(), all.leaves.end(), 0);
  groups_.push_back({std::move(all)});
  const size_t depth = std::ranges::max(paths, {}, &Path::size).size();
  for (size_t level = 0; level < depth; ++level) {
    groups_.push_back(GroupsAlong(paths, level));
  }
  if (device.total_components != device.num_components) {
    AddPeers(device, groups_[0][0]);
    for (Group& group : groups_[1]) AddPeers(device, group);
  }
}

void Mesh::Walk(const Component& component, const Path& path,
                std::vector<Path>& paths) {
  const TpDevice& device = *component.device;
  if (device.total_components != device.num_components) {
    throw Error(TP_INVALID_ARGUMENT,
                component.label +
                    " spans processes, so it must be the outermost device");
  }
  if (!support::IsComposite(device)) {
    leaves_.push_back(component);
    paths.push_back(path);
    layout_ += '.';
    return;
  }
  layout_ += '(';
  for (size_t i = 0; i < device.num_components; ++i) {
    Path longer = path;
    longer.push_back(
        {static_cast<int64_t>(i), static_cast<int64_t>(device.num_components)});
    Walk(Component(device.components[i], i, component.label), longer, paths);
  }
  layout_ += ')';
}

std::vector<Tensor> Mesh::Flatten(const TpContext* context,
                                  const TpTensor* tensor) const {
  std::vector<Tensor> leaves;
  leaves.reserve(num_leaves());
  for (size_t i = 0; i < components_.size(); ++i) {
    AppendLeaves(context, PartOf(tensor, i), leaves);
  }
  return leaves;
}

Parts Mesh::Assemble(const Scope& scope, std::span<const Tensor> leaves) const {
  int64_t work = 0;
  for (size_t i = 0; i < components_.size(); ++i) {
    const TpTensor* leaf = leaves[first_leaves_[i]].get();
    if (leaf->device == components_[i].device) continue;
    work = std::max(work, tp_num_elements(leaf));
  }
  Parts parts = components_.NewParts();
  components_.Map(scope, work, [&](size_t i, const TpContext* context) {
    TpDevice* device = components_[i].device;
    const Tensor* next = &leaves[first_leaves_[i]];
    parts[i] = Scope{context}.Move(Pack(context, device, next), device);
  });
  return parts;
}

Tensor FirstLeaf(const TpContext* context, Tensor tensor) {
  while (support::IsComposite(*tensor->device))
    tensor = Unpack(context, tensor)[0];
  return tensor;
}

}  // namespace tp::parallel
