#include "plugins/parallel/sharded/mesh.h"

#include <algorithm>
#include <span>
#include <string>

#include "support/device_facts.h"

namespace tp::sharded {
namespace {

using support::IsComposite;

Shape CountsOf(const TpDevice& device) {
  if (!IsComposite(device)) return {};
  Shape counts = CountsOf(*device.components[0]);
  for (const TpDevice* other :
       std::span(device.components, device.num_components).subspan(1)) {
    if (CountsOf(*other) == counts) continue;
    throw Error(TP_INVALID_ARGUMENT,
                std::string("the mesh must be a grid, but ") + other->name +
                    " is not laid out like " + device.components[0]->name);
  }
  counts.insert(counts.begin(), static_cast<int64_t>(device.total_components));
  return counts;
}

bool Has(Levels levels, int level) { return (levels >> level & 1) != 0; }

}  // namespace

Mesh::Mesh(TpDevice& device) : device_(&device), counts_(CountsOf(device)) {
  if (counts_.empty()) {
    throw Error(TP_INVALID_ARGUMENT,
                std::string(device.name) +
                    " has no components to split tensors over; wrap a device "
                    "such as parallel(a, b) or mpi(a)");
  }
  for (int level = 0; level < depth(); ++level) {
    if (counts_[level] > 1) levels_ |= 1U << level;
  }
  for (Levels some = levels_; some != 0; some = (some - 1) & levels_) {
    markers_[some] = Pack(nullptr, some, [&](int64_t member) {
      return EmptyOnHost(nullptr, Shape{0, member});
    });
  }
}

int64_t Mesh::CountMembers(Levels levels) const {
  int64_t count = 1;
  for (int level = 0; level < depth(); ++level) {
    if (Has(levels, level)) count *= counts_[level];
  }
  return count;
}

int64_t Mesh::Project(int64_t member, Levels levels, Levels subset) const {
  int64_t projected = 0;
  int64_t stride = 1;
  for (int level = depth() - 1; level >= 0; --level) {
    if (Has(subset, level)) {
      projected += member % counts_[level] * stride;
      stride *= counts_[level];
    }
    if (Has(levels, level)) member /= counts_[level];
  }
  return projected;
}

Cuts Mesh::EvenCuts(Levels levels, int64_t length) const {
  Cuts cuts = {0, length};
  for (int level = 0; level < depth(); ++level) {
    if (!Has(levels, level)) continue;
    const int64_t count = counts_[level];
    Cuts finer = {0};
    for (size_t i = 1; i < cuts.size(); ++i) {
      const int64_t piece = cuts[i] - cuts[i - 1];
      for (int64_t k = 1; k <= count; ++k) {
        finer.push_back(cuts[i - 1] + k * (piece / count) +
                        std::min(k, piece % count));
      }
    }
    cuts = std::move(finer);
  }
  return cuts;
}

Tensor Mesh::Pack(const TpContext* context, Levels levels,
                  const Maker& make) const {
  if (levels == 0) return make(0).To(Device(device_), TP_COPY_ALWAYS, context);
  Tensor packed = PackFrom(context, *device_, levels, 0, make);
  // `pack` marks a level as one whose parts differ. A broadcast clears that
  // mark on the outer levels that only had to be passed through.
  for (int level = 0; levels >> level != 0; ++level) {
    if (Has(levels, level)) continue;
    packed = Op("broadcast_from")({packed}, {0, level}, {}, context);
  }
  return packed;
}

// Bit 0 of `levels` is the level of `device`.
Tensor Mesh::PackFrom(const TpContext* context, TpDevice& device, Levels levels,
                      int64_t member, const Maker& make) const {
  if (levels == 0) return make(member);
  std::vector<Tensor> parts;
  for (size_t i = 0; i < device.num_components; ++i) {
    const auto inner = static_cast<int64_t>(member * device.total_components +
                                            device.first_component + i);
    parts.push_back(PackFrom(context, *device.components[i], levels >> 1,
                             Has(levels, 0) ? inner : member, make));
  }
  Tensor packed;
  Check(api->pack(context, &device, Lend(parts).data, parts.size(),
                  packed.out()));
  return packed;
}

Tensor EmptyOnHost(const TpContext* context, Ints shape) {
  Tensor empty;
  Check(api->from_host(context, Device("cpu").get(), kDtypeOf<bool>,
                       {shape.data(), shape.size()}, nullptr, empty.out()));
  return empty;
}

std::vector<Tensor> PartsOf(const TpContext* context, const Tensor& tensor) {
  if (!IsComposite(*tensor->device)) return {};
  std::vector<Tensor> parts(tensor->device->num_components);
  Check(api->unpack(context, tensor.get(), Out(parts), parts.size()));
  return parts;
}

}  // namespace tp::sharded
