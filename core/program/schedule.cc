#include "core/program/schedule.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <ranges>

#include "core/execute/executable.h"
#include "core/ops/table.h"

namespace tensorplug {
namespace {

bool IsCollective(const Node& node) {
  return (node.op->flags & TP_OP_COLLECTIVE) != 0;
}

bool ChangesSomeElements(const Node& node) {
  return node.op == &BuiltIn<"put">() || node.op == &BuiltIn<"scatter_add">() ||
         node.op == &BuiltIn<"update">();
}

// Works out which nodes are late.
class LateNodes {
 public:
  explicit LateNodes(Graph& graph)
      : graph_(graph),
        replaces_(graph.values.size()),
        inputs_like_(graph.values.size(), TP_NO_VALUE) {
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      if (graph.replaces[i] != TP_NO_VALUE) replaces_[graph.outputs[i]] = true;
    }
    FindInputsLike();
    FindAtomicDevice();
  }

  Device* atomic_device() const { return atomic_; }

  // Returns, for each node, whether it is late.
  std::vector<bool> Find() {
    std::vector<bool> late = FindWith(/*collectives=*/true);
    // Shapes that differ between components are checked just before the late
    // stages, and those of a collective's results are not known by then.
    bool collectives = false;
    bool unknown = false;
    for (size_t i = 0; i < late.size(); ++i) {
      if (!late[i]) continue;
      collectives |= !graph_.nodes[i].compiled;
      unknown |= !HasKnownShapes(graph_.nodes[i]);
    }
    return collectives && unknown ? FindWith(/*collectives=*/false) : late;
  }

  // Whether the node can share a piece with the updates as it is.
  bool IsSafe(const Node& node) const {
    return node.compiled &&
           (atomic_ != nullptr ? node.device == atomic_
                               : !MayFailForInput(graph_, node));
  }

  // Adds a node that fails for the indices that `node` would fail for.
  StatusOr<ValueId> AddCheck(const Node& node) {
    Tensors inputs;
    Call call(CheckingOp(node), node.device);
    TP_RETURN_IF_ERROR(BindCheck(node, inputs, call));
    Node& check = graph_.Add(
        call, {inputs_like_[node.inputs[0]], node.inputs[1]}, node.origin);
    check.compiled = true;
    return check.result;
  }

 private:
  const Type& TypeOf(ValueId id) const { return graph_.values[id].type; }
  static auto Results(const Node& node) {
    return std::views::iota(node.result, node.result + node.num_results);
  }
  static auto Inputs(const Node& node) {
    return node.inputs |
           std::views::filter([](ValueId id) { return id != TP_NO_VALUE; });
  }
  static bool AnyOf(auto ids, const std::vector<bool>& set) {
    return std::ranges::any_of(ids, [&](ValueId id) { return set[id]; });
  }
  static void Mark(auto ids, std::vector<bool>& set) {
    for (const ValueId id : ids) set[id] = true;
  }

  bool HasKnownShapes(const Node& node) const {
    const auto known = [&](ValueId id) { return IsKnown(TypeOf(id).shape); };
    return std::ranges::all_of(Inputs(node), known) &&
           std::ranges::all_of(Results(node), known);
  }

  bool IsUpdate(const Node& node) const {
    return node.compiled && AnyOf(Results(node), replaces_);
  }

  void FindInputsLike() {
    for (const ValueId id : graph_.inputs) inputs_like_[id] = id;
    for (const Node& node : graph_.nodes) {
      if (node.num_results == 0) continue;
      const Type& type = TypeOf(node.result);
      if (!IsKnown(type.shape) && !ChangesSomeElements(node)) continue;
      for (const ValueId id : Inputs(node)) {
        if (inputs_like_[id] != TP_NO_VALUE && TypeOf(id).shape == type.shape &&
            TypeOf(id).device == type.device) {
          inputs_like_[node.result] = inputs_like_[id];
        }
        if (inputs_like_[node.result] != TP_NO_VALUE || !IsKnown(type.shape)) {
          break;
        }
      }
    }
  }

  // Sets `atomic_` if all the updates are on one device that has
  // TP_DEVICE_ATOMIC_RUNS. A program that spans processes has no such device:
  // the other processes must hear of a failure before anything is overwritten,
  // so finding it cannot be left to the device.
  void FindAtomicDevice() {
    if (SpanningDevice(graph_) != nullptr) return;
    Device* only = nullptr;
    for (const Node& node : graph_.nodes) {
      if (!IsUpdate(node)) continue;
      if (only != nullptr && only != node.device) return;
      only = node.device;
    }
    if (only != nullptr && (only->flags & TP_DEVICE_ATOMIC_RUNS) != 0) {
      atomic_ = only;
    }
  }

  static const Op& CheckingOp(const Node& node) {
    return ChangesSomeElements(node) ? BuiltIn<"take">() : *node.op;
  }

  // Binds `call` as the check of `node`. The check reads, at the node's
  // indices, an input of the program that has the same shape as the node's
  // first input. Declines if there can be no such check.
  Status BindCheck(const Node& node, Tensors& inputs, Call& call) const {
    if (!node.compiled || node.op->registered.signature != nullptr ||
        node.inputs.size() < 2 || node.op->input_param(1).kind != TP_INDICES ||
        inputs_like_[node.inputs[0]] == TP_NO_VALUE) {
      return Declined();
    }
    inputs = {TypeOf(inputs_like_[node.inputs[0]]).Slot(),
              TypeOf(node.inputs[1]).Slot()};
    call.inputs = {inputs[0].get(), inputs[1].get()};
    call.attrs.assign(node.attrs.get().begin(), node.attrs.get().end());
    TP_RETURN_IF_ERROR(call.Bind());
    return Supports(call);
  }

  bool CanBeChecked(const Node& node) const {
    Tensors inputs;
    Call call(CheckingOp(node), node.device);
    return atomic_ == nullptr && BindCheck(node, inputs, call).ok();
  }

  // Whether running the node apart from its readers would cost a pass over
  // memory, or a copy, that running it with them does not.
  bool FusesWithReaders(const Node& node) const {
    if (ChangesSomeElements(node)) {
      return inputs_like_[node.result] != TP_NO_VALUE;
    }
    // On a device that shards, a product may need a collective, and the wait
    // for that must be open to a timeout.
    if (!IsSafe(node) ||
        (node.device->shards() &&
         (node.op->traits & TP_TRAIT_MULTIPLIES_MATRICES) != 0)) {
      return false;
    }
    const auto size = [&](ValueId id) {
      const Dims& shape = TypeOf(id).shape;
      return std::accumulate(
          shape.begin(), shape.end(), 1.0, [](double count, int64_t dim) {
            return count * static_cast<double>(std::abs(dim));
          });
    };
    const auto fits = [&](ValueId id) { return size(id) <= size(node.result); };
    return (node.op->flags & (TP_OP_VIEW | TP_OP_CREATES)) != 0 ||
           (node.op->cost == TP_COST_INPUTS &&
            std::ranges::all_of(Inputs(node), fits));
  }

  // By node: whether it, and all that depends on it, may be late.
  std::vector<bool> FindThoseThatCanWait(bool collectives) const {
    std::vector<bool> can_wait(graph_.nodes.size());
    std::vector<bool> needed_early(graph_.values.size());
    for (size_t i = can_wait.size(); i-- > 0;) {
      const Node& node = graph_.nodes[i];
      if (!AnyOf(Results(node), needed_early)) {
        can_wait[i] = IsSafe(node) ||
                      (collectives && atomic_ == nullptr && IsCollective(node));
        if (!can_wait[i] && CanBeChecked(node)) {
          can_wait[i] = needed_early[node.inputs[1]] = true;
        }
      }
      if (!can_wait[i]) Mark(Inputs(node), needed_early);
    }
    return can_wait;
  }

  std::vector<bool> FindWith(bool collectives) const {
    const std::vector<bool> can_wait = FindThoseThatCanWait(collectives);
    std::vector<bool> late(can_wait.size());
    std::vector<bool> made_late(graph_.values.size());
    for (size_t i = 0; i < late.size(); ++i) {
      const Node& node = graph_.nodes[i];
      late[i] =
          can_wait[i] && (IsUpdate(node) || AnyOf(Inputs(node), made_late));
      if (late[i]) Mark(Results(node), made_late);
    }
    std::vector<bool> read_early(graph_.values.size());
    std::vector<bool> read_late(graph_.values.size());
    for (size_t i = late.size(); i-- > 0;) {
      const Node& node = graph_.nodes[i];
      if (can_wait[i] && AnyOf(Results(node), read_late) &&
          !AnyOf(Results(node), read_early) && FusesWithReaders(node)) {
        late[i] = true;
      }
      Mark(Inputs(node), late[i] ? read_late : read_early);
    }
    return late;
  }

  Graph& graph_;
  std::vector<bool> replaces_;  // By value: whether it may replace an input.
  // By value: an input of the program with the same shape as the value, or
  // TP_NO_VALUE.
  std::vector<ValueId> inputs_like_;
  Device* atomic_ = nullptr;
};

// Joins the last early piece and the only late piece into one, if that loses
// nothing. On a composite device they stay apart, since a run there can time
// out or be interrupted only in the early piece.
void JoinPieces(const LateNodes& analysis, Schedule& schedule) {
  std::vector<Stage>& stages = schedule.stages;
  if (schedule.first_late == 0 || schedule.first_late + 1 != stages.size() ||
      stages.back().size() != 1) {
    return;
  }
  Group& late = stages.back().front();
  Stage& before = stages[schedule.first_late - 1];
  const auto is_elsewhere = [&](const Group& group) {
    return group.device != nullptr && group.device != late.device;
  };
  const auto is_safe = [&](const Node* node) { return analysis.IsSafe(*node); };
  if (!late.compiled || late.device->has_parts() || !before.back().compiled ||
      std::ranges::any_of(before, is_elsewhere) ||
      !std::ranges::all_of(before.back().nodes, is_safe)) {
    return;
  }
  const Nodes& early = before.back().nodes;
  late.nodes.insert(late.nodes.end(), early.begin(), early.end());
  std::ranges::sort(late.nodes);
  before.pop_back();
  if (before.empty()) stages.erase(stages.begin() + --schedule.first_late);
}

}  // namespace

bool MayFailForInput(const Graph& graph, const Node& node) {
  const Op& op = *node.op;
  for (size_t i = 0; i < node.inputs.size() && !op.def.internal; ++i) {
    if (node.inputs[i] != TP_NO_VALUE && op.input_param(i).kind == TP_INDICES) {
      return true;
    }
  }
  // A value may not fit in the dtype that it is narrowed to.
  if (op.def.internal && !node.inputs.empty() && node.num_results == 1 &&
      !node.callback &&
      graph.values[node.inputs[0]].type.dtype !=
          graph.values[node.result].type.dtype) {
    return true;
  }
  // The length that flatnonzero gives may not suit the ops after it.
  return op.registered.signature != nullptr ||
         (op.traits & TP_TRAIT_CONDITIONED_INPUT) != 0 ||
         &op == &BuiltIn<"flatnonzero">() ||
         (&op == &BuiltIn<"pow">() &&
          CategoryOf(graph.values[node.result].type.dtype) == kIntegers);
}

StatusOr<Schedule> MakeSchedule(Graph& graph) {
  Schedule schedule;
  if (std::ranges::count(graph.replaces, TP_NO_VALUE) ==
      std::ssize(graph.replaces)) {
    schedule.stages = Partition(graph);
    schedule.first_late = schedule.stages.size();
    return schedule;
  }
  LateNodes analysis(graph);
  std::vector<bool> late = analysis.Find();
  for (size_t i = 0; i < late.size(); ++i) {
    if (!late[i] || !graph.nodes[i].compiled ||
        analysis.IsSafe(graph.nodes[i])) {
      continue;
    }
    // A copy, since adding a node moves the others.
    TP_ASSIGN_OR_RETURN(schedule.checks.emplace_back(),
                        analysis.AddCheck(Node(graph.nodes[i])));
  }
  late.resize(graph.nodes.size());
  schedule.stages = Partition(graph, late);
  std::erase_if(schedule.stages, std::mem_fn(&Stage::empty));
  const auto is_late = [&](const Stage& stage) {
    return std::ranges::any_of(stage, [&](const Group& group) {
      return std::ranges::any_of(group.nodes, [&](const Node* node) {
        return late[node - graph.nodes.data()];
      });
    });
  };
  schedule.first_late =
      std::ranges::find_if(schedule.stages, is_late) - schedule.stages.begin();
  schedule.is_atomic = analysis.atomic_device() != nullptr;
  JoinPieces(analysis, schedule);
  return schedule;
}

}  // namespace tensorplug
