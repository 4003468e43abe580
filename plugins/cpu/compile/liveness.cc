#include "plugins/cpu/compile/liveness.h"

#include <algorithm>
#include <cstdlib>
#include <span>
#include <string_view>
#include <utility>

namespace tp::cpu {

Operand RegionOf(const Operand& x, const TpNode& update) {
  const Ints start = IntsOf(update.attrs[0]);
  const Ints stop = IntsOf(update.attrs[1]);
  const Ints step = IntsOf(update.attrs[2]);
  std::vector<int64_t> shape(x.shape.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    // A negative stop lies before the first element.
    const int64_t span = std::max<int64_t>(stop[i], -1) - start[i];
    shape[i] = DivideUp(std::abs(span), std::abs(step[i]));
  }
  return x.Sliced(start, step, shape);
}

Liveness::Liveness(const Graph& graph, const std::vector<Operand>& values)
    : graph_(graph),
      values_(values),
      uses_(values.size()),
      last_cut_(values.size(), kNone) {
  const TpProgram& program = graph.program;
  int32_t position = 0;
  const auto read = [&](std::span<const int32_t> inputs) {
    for (const int32_t i : inputs) {
      if (i != TP_NO_VALUE) uses_[i] = {position, uses_[i].last};
    }
    ++position;
  };
  for (const TpNode* node : std::span(program.nodes, program.num_nodes)) {
    read({node->inputs, node->num_inputs});
  }
  read({program.results, program.num_results});
}

void Liveness::Define(int32_t value, const TpNode* node) {
  const int32_t storage = graph_.StorageOf(values_[value].buffer);
  viewers_.resize(graph_.buffers.size());
  viewers_[storage].push_back(value);
  last_cut_[value] = kNone;
  if (node == nullptr || node->num_inputs == 0) return;
  const int32_t input = node->inputs[0];
  if (input == TP_NO_VALUE ||
      graph_.StorageOf(values_[input].buffer) != storage) {
    return;
  }
  const std::string_view op = node->op->name;
  // An update of the whole input gives a view of the new elements instead.
  if (op == "update" && !values_[value].HasLayoutOf(values_[input])) return;
  last_cut_[value] = last_cut_[input];
  if (op == "slice") {
    cuts_.push_back({values_[value], last_cut_[input]});
    last_cut_[value] = static_cast<int32_t>(cuts_.size() - 1);
  }
}

// Whether all that is left to do with `value` is to overwrite a part of it that
// contains `view`.
bool Liveness::IsBaseOf(int32_t value, int32_t view, int32_t position) const {
  const auto [last, before_last] = uses_[value];
  if (before_last >= position ||
      std::cmp_equal(last, graph_.program.num_nodes)) {
    return false;
  }
  const TpNode& next = *graph_.program.nodes[last];
  if (std::string_view(next.op->name) != "update" || next.inputs[0] != value) {
    return false;
  }
  const Operand region = RegionOf(values_[value], next);
  for (int32_t cut = last_cut_[view]; cut != kNone; cut = cuts_[cut].outer) {
    if (cuts_[cut].elements.HasLayoutOf(region)) return true;
  }
  return false;
}

std::optional<Liveness::Viewers> Liveness::ViewersAt(int32_t position) {
  const int32_t target = graph_.program.nodes[position]->inputs[0];
  const Uses& own = uses_[target];
  if (own.last > position || own.before_last == position) return std::nullopt;
  const int32_t storage = graph_.StorageOf(values_[target].buffer);
  std::vector<int32_t>& viewers = viewers_[storage];
  Viewers found;
  int64_t budget = values_[target].count();
  for (size_t i = viewers.size(); i-- > 0;) {
    const int32_t value = viewers[i];
    if (value == target) continue;
    if (uses_[value].last < position ||
        graph_.StorageOf(values_[value].buffer) != storage) {
      viewers[i] = viewers.back();
      viewers.pop_back();
    } else if (IsBaseOf(value, target, position)) {
      found.bases.push_back(value);
    } else {
      budget -= values_[value].Unbroadcast().count();
      if (budget <= 0) return std::nullopt;
      found.readers.push_back(value);
    }
  }
  return found;
}

}  // namespace tp::cpu
