// Compiles the pieces of a partitioned graph, and works out what each step
// reads, frees and may overwrite.

#include <algorithm>
#include <ranges>

#include "core/execute/transfer.h"
#include "core/program/plan.h"
#include "core/program/schedule.h"
#include "core/record/variable.h"
#include "support/cpus.h"

namespace tensorplug {
namespace {

// Work on fewer elements than this is done sooner than a thread wakes.
constexpr int64_t kThreadElements = 1 << 16;

template <typename Visit>
void ForEachInput(const Group& group, Visit visit) {
  for (const Node* node : group.nodes) {
    for (const ValueId input : node->inputs) {
      if (input != TP_NO_VALUE) visit(input);
    }
  }
}

}  // namespace

class Plan::Builder {
 public:
  Builder(const Context& context, Plan& plan, Schedule schedule)
      : context_(context),
        plan_(plan),
        graph_(plan.graph_),
        schedule_(std::move(schedule)),
        uses_(graph_.values.size()) {}

  Status Build() {
    FindUses();
    for (const Stage& stage : schedule_.stages) {
      if (&stage == schedule_.stages.data() + schedule_.first_late) {
        plan_.first_late_ = plan_.phases_.size();
      }
      TP_RETURN_IF_ERROR(AddStage(stage));
    }
    for (const ValueId output : graph_.outputs) {
      TP_ASSIGN_OR_RETURN(plan_.outputs_.emplace_back(), RegisterOf(output));
    }
    NumberRegisters();
    FindOnlyPiece();
    if (!overwrites_) plan_.first_late_ = SIZE_MAX;
    plan_.is_atomic_ = schedule_.is_atomic;
    FindLateFailures();
    return OkStatus();
  }

 private:
  // Until NumberRegisters, steps name a register by its value.
  struct Use {
    const Group* last = nullptr;   // The last group that reads the value.
    int32_t output = TP_NO_VALUE;  // The last output that is this value.
    bool placed = false;           // Whether it is among the plan's constants.
    bool is_check = false;         // As in Schedule.
  };

  void FindUses() {
    for (const Group& group : schedule_.stages | std::views::join) {
      ForEachInput(group, [&](ValueId input) { uses_[input].last = &group; });
    }
    for (const ValueId check : schedule_.checks) uses_[check].is_check = true;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      uses_[graph_.outputs[i]].output = static_cast<int32_t>(i);
    }
  }

  bool IsLate(const Stage& stage) const {
    return &stage >= schedule_.stages.data() + schedule_.first_late;
  }

  void FindOnlyPiece() {
    if (plan_.phases_.size() != 1 || plan_.phases_[0].size() != 1) return;
    const Lane& lane = plan_.phases_[0][0];
    if (lane.size() == 1 && lane[0].piece != nullptr &&
        lane[0].writes == plan_.outputs_) {
      plan_.only_piece_ = lane.data();
    }
  }

  void FindLateFailures() {
    // A lone piece on a device with TP_DEVICE_ATOMIC_RUNS finds any failure
    // itself before it overwrites, so the plan need not wait to look for one.
    if (plan_.only_piece_ != nullptr && plan_.is_atomic_ && overwrites_) return;
    for (const ValueId input : graph_.inputs) {
      const Device* device = graph_.values[input].type.device;
      plan_.inputs_may_fail_late_ |= device != nullptr && ReportsLate(*device);
    }
    for (const Stage& stage : schedule_.stages) {
      if (overwrites_ && IsLate(stage)) break;
      for (const Group& group : stage) {
        for (const Node* node : group.nodes) {
          plan_.results_may_fail_late_ |=
              MayFailForInput(graph_, *node) && ReportsLate(*node->device);
        }
      }
    }
  }

  StatusOr<Register> RegisterOf(ValueId id) {
    if (id == TP_NO_VALUE) return id;
    const Value& value = graph_.values[id];
    if ((value.kind != Value::kLiteral && !value.constant) ||
        std::exchange(uses_[id].placed, true)) {
      return id;
    }
    TensorRef tensor = value.constant;
    if (value.kind == Value::kLiteral) {
      TP_ASSIGN_OR_RETURN(
          tensor, Upload(context_, *value.type.device, value.type.dtype, {},
                         value.literal.bytes));
    }
    plan_.constants_.push_back(std::move(tensor));
    constant_ids_.push_back(id);
    return id;
  }

  bool IsWorthAThread(const Stage& stage, const Device& device) const {
    if (!device.is_host() && !device.has_parts()) return true;
    double elements = 0;
    for (const Group& group : stage) {
      if (group.device != &device) continue;
      ForEachInput(group, [&](ValueId input) {
        double count = 1;
        for (const int64_t dim : graph_.values[input].type.shape) {
          count *= static_cast<double>(dim >= 0 ? dim : kThreadElements);
        }
        elements += count;
      });
    }
    return elements >= kThreadElements;
  }

  Lane& OnlyLane() {
    if (plan_.phases_.empty() || plan_.phases_.back().size() != 1 ||
        plan_.phases_.size() == plan_.first_late_) {
      plan_.phases_.emplace_back(1);
    }
    return plan_.phases_.back().front();
  }

  Status AddStage(const Stage& stage) {
    std::vector<Device*> busy;
    for (const Group& group : stage) {
      if (group.device != nullptr &&
          std::ranges::count(busy, group.device) == 0 &&
          IsWorthAThread(stage, *group.device)) {
        busy.push_back(group.device);
      }
    }
    if (busy.size() < 2) busy.clear();
    Phase lanes(busy.size());
    for (const Group& group : stage) {
      const auto found = std::ranges::find(busy, group.device);
      Lane& lane =
          found != busy.end() ? lanes[found - busy.begin()] : OnlyLane();
      const Status status =
          group.compiled ? AddPiece(stage, group, lane) : Declined();
      if (IsDeclined(status)) {
        TP_RETURN_IF_ERROR(AddNodes(group, status.message(), lane));
      } else {
        TP_RETURN_IF_ERROR(status);
      }
    }
    if (lanes.empty()) return OkStatus();
    plan_.phases_.push_back(std::move(lanes));
    plan_.cpus_ = tp::support::AvailableCpus();
    return OkStatus();
  }

  Status AddNodes(const Group& group, absl::string_view remark, Lane& lane) {
    for (const Node* node : group.nodes) {
      Step& step =
          lane.emplace_back(Step{.node = node, .device = node->device});
      // Whatever reads the view may have to run on the host too. A slice is
      // made at once, so that it does not keep its whole input.
      step.defers_view =
          node->falls_back && node->op->def.view != nullptr &&
          !Is<"slice">(*node) && !Is<"select">(*node) &&
          IsKnown(graph_.values[node->inputs[0]].type.shape) &&
          graph_.values[node->inputs[0]].type.device == node->device;
      if (node == group.nodes.front()) step.remark = std::string(remark);
      for (const ValueId input : node->inputs) {
        TP_ASSIGN_OR_RETURN(step.reads.emplace_back(), RegisterOf(input));
      }
      for (int32_t i = 0; i < node->num_results; ++i) {
        step.writes.push_back(node->result + i);
      }
    }
    return OkStatus();
  }

  // The input whose memory a result of the piece may take, or TP_NO_VALUE.
  ValueId Replaced(const Stage& stage, const Group& group,
                   ValueId result) const {
    const int32_t output = uses_[result].output;
    if (output == TP_NO_VALUE || graph_.replaces[output] == TP_NO_VALUE ||
        !IsLate(stage)) {
      return TP_NO_VALUE;
    }
    const ValueId input = graph_.inputs[graph_.replaces[output]];
    const Type& from = graph_.values[input].type;
    const Type& to = graph_.values[result].type;
    return uses_[input].last == &group && uses_[input].output == TP_NO_VALUE &&
                   from.dtype == to.dtype && from.shape == to.shape
               ? input
               : TP_NO_VALUE;
  }

  Status AddPiece(const Stage& stage, const Group& group, Lane& lane) {
    Step step = {.device = group.device};
    for (const Node* node : group.nodes) {
      for (ValueId id = node->result; id < node->result + node->num_results;
           ++id) {
        const Use& use = uses_[id];
        if (use.output != TP_NO_VALUE || use.is_check ||
            (use.last != nullptr && use.last != &group)) {
          step.writes.push_back(id);
        }
      }
    }
    Graph piece = Subgraph(graph_, group.nodes, step.reads, step.writes);
    for (const ValueId input : step.reads) {
      TP_RETURN_IF_ERROR(RegisterOf(input).status());
    }
    for (size_t i = 0; i < step.writes.size(); ++i) {
      const ValueId replaced = Replaced(stage, group, step.writes[i]);
      if (replaced == TP_NO_VALUE) continue;
      piece.replaces[i] =
          std::ranges::find(step.reads, replaced) - step.reads.begin();
      step.replacements.emplace_back(piece.replaces[i],
                                     uses_[step.writes[i]].output);
    }
    step.piece = std::make_unique<Executable>(*group.device, std::move(piece));
    TP_RETURN_IF_ERROR(step.piece->Compile(context_));
    overwrites_ |= !step.replacements.empty();
    const auto is_known = [&](ValueId id) {
      return IsKnown(graph_.values[id].type.shape);
    };
    if (IsLate(stage) && group.device->composite()) {
      step.component_check =
          std::make_unique<ComponentCheck>(step.piece->program());
      plan_.has_late_unknown_dims_ |=
          !std::ranges::all_of(step.reads, is_known);
    }
    lane.push_back(std::move(step));
    return OkStatus();
  }

  // Walks backwards, so that the first step to name a value is its last user.
  // Lanes of one phase share no value.
  void NumberRegisters() {
    std::vector<Register> registers(graph_.values.size(), TP_NO_VALUE);
    Register next = 0;
    for (size_t i = 0; i < graph_.num_args(); ++i) {
      registers[graph_.inputs[i]] = next++;
    }
    for (const ValueId constant : constant_ids_) registers[constant] = next++;
    plan_.first_computed_ = next;
    const auto number = [&](Register& name) {
      if (name == TP_NO_VALUE) return false;
      const bool first = registers[name] == TP_NO_VALUE;
      if (first) registers[name] = next++;
      name = registers[name];
      return first;
    };
    std::ranges::for_each(plan_.outputs_, number);
    for (Register check : schedule_.checks) number(check);
    for (size_t phase = plan_.phases_.size(); phase-- > 0;) {
      for (Lane& lane : plan_.phases_[phase]) {
        for (auto step = lane.rbegin(); step != lane.rend(); ++step) {
          for (Register& write : step->writes) {
            if (number(write)) step->frees.push_back(write);
          }
          for (size_t i = 0; i < step->reads.size(); ++i) {
            if (!number(step->reads[i])) continue;
            step->frees.push_back(step->reads[i]);
            if (i < 64) step->donated |= uint64_t{1} << i;
          }
        }
      }
    }
    plan_.num_computed_ = next - plan_.first_computed_;
  }

  const Context& context_;
  Plan& plan_;
  const Graph& graph_;
  const Schedule schedule_;
  std::vector<Use> uses_;  // By value.
  std::vector<ValueId> constant_ids_;
  bool overwrites_ = false;
};

StatusOr<std::shared_ptr<const Plan>> Plan::Compile(const Context& context,
                                                    Graph lowered) {
  auto plan = std::make_shared<Plan>();
  plan->graph_ = std::move(lowered);
  TP_ASSIGN_OR_RETURN(Schedule schedule, MakeSchedule(plan->graph_));
  TP_RETURN_IF_ERROR(Builder(context, *plan, std::move(schedule)).Build());
  return plan;
}

}  // namespace tensorplug
