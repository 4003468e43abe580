#include "plugins/parallel/sharded/placement.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace tp::sharded {

Placement::Placement(const Mesh& mesh, const Call& call, Levels taken)
    : call_(call) {
  starts_.resize(call.values.size() + call.call.num_results + 1);
  for (size_t i = 0; i + 1 < starts_.size(); ++i) {
    const TpTensor* tensor = TensorAt(i);
    starts_[i + 1] = starts_[i] + (tensor != nullptr ? tensor->rank : 0);
  }
  axes_.resize(starts_.back());
  Check(api->op_axes(&call.call, axes_.data(), axes_.size()));

  const bool is_product =
      (call.call.op->traits & TP_TRAIT_MULTIPLIES_MATRICES) != 0;
  std::vector<std::pair<int64_t, size_t>> order;
  for (size_t i = 0; i < call.values.size(); ++i) {
    if (call.values[i] == nullptr || call.input(i).splits.empty()) continue;
    order.emplace_back(is_product && i == 1
                           ? std::numeric_limits<int64_t>::min()
                           : -CountOf(call.input(i).shape),
                       i);
  }
  std::ranges::sort(order);
  for (const auto& [priority, i] : order) {
    if (taken != mesh.levels()) Choose(mesh, i, taken);
  }
}

const TpTensor* Placement::TensorAt(size_t tensor) const {
  const TpCall& call = call_.call;
  return tensor < call.num_inputs ? call.inputs[tensor]
                                  : call.results[tensor - call.num_inputs];
}

std::span<const TpAxis> Placement::AxesOf(size_t tensor) const {
  return std::span(axes_).subspan(starts_[tensor],
                                  starts_[tensor + 1] - starts_[tensor]);
}

// The finest scale on which all the axes with the label can be cut.
int64_t Placement::LengthOf(int32_t label) const {
  int64_t length = 0;
  for (size_t i = 0; i + 1 < starts_.size(); ++i) {
    const std::span<const TpAxis> axes = AxesOf(i);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const int64_t dim = TensorAt(i)->shape[axis];
      if (axes[axis].label != label || dim == 1) continue;
      if (dim == 0) return 0;
      length = std::gcd(length, dim / axes[axis].blocks);
    }
  }
  return length == 0 ? 1 : length;
}

void Placement::Choose(const Mesh& mesh, size_t input, Levels& taken) {
  const Value& value = call_.input(input);
  const Splits of_others = chosen_;
  for (Split split : value.splits) {
    const auto [label, blocks] = AxesOf(input)[split.axis];
    if (label < 0 || (split.levels & taken) != 0 ||
        split.blocks % blocks != 0 || IsSplitAlong(of_others, label)) {
      continue;
    }
    const int64_t length = LengthOf(label);
    split.blocks /= blocks;
    if (length == 0 || length > split.blocks * split.period() ||
        length % split.blocks != 0) {
      continue;
    }
    const int64_t period = length / split.blocks;
    const int64_t scale = split.period() / period;
    // Splits that share an axis would no longer nest on another scale.
    if (scale > 1 &&
        (period == 1 ||
         std::ranges::count(value.splits, split.axis, &Split::axis) > 1))
      continue;
    if (std::ranges::all_of(split.cuts,
                            [&](int64_t cut) { return cut % scale == 0; })) {
      for (int64_t& cut : split.cuts) cut /= scale;
    } else {
      split.cuts = mesh.EvenCuts(split.levels, period);
    }
    split.axis = label;
    taken |= split.levels;
    Insert(chosen_, std::move(split));
  }
}

bool Placement::HasSplitOn(size_t input, int32_t label) const {
  return call_.values[input] != nullptr &&
         std::ranges::any_of(call_.input(input).splits, [&](const Split& s) {
           return AxesOf(input)[s.axis].label == label;
         });
}

Splits Placement::SplitsOf(size_t tensor) const {
  Splits splits;
  const std::span<const TpAxis> axes = AxesOf(tensor);
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    const int64_t dim = TensorAt(tensor)->shape[axis];
    for (const Split& chosen : chosen_) {
      const int64_t length = chosen.blocks * chosen.period();
      if (chosen.axis != axes[axis].label || dim < length) continue;
      Split& split = splits.emplace_back(chosen);
      split.axis = axis;
      split.blocks *= axes[axis].blocks;
      for (int64_t& cut : split.cuts) cut *= dim / axes[axis].blocks / length;
    }
  }
  return splits;
}

Levels Placement::LevelsMissingFrom(size_t tensor) const {
  Levels levels = 0;
  for (const Split& chosen : chosen_) {
    if (std::ranges::count(AxesOf(tensor), chosen.axis, &TpAxis::label) == 0) {
      levels |= chosen.levels;
    }
  }
  return levels;
}

}  // namespace tp::sharded
