#include "core/program/function.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "core/ops/table.h"
#include "core/program/schedule.h"
#include "core/program/text.h"
#include "core/program/trace.h"
#include "core/record/dispatch.h"

namespace tensorplug {
namespace {

std::string Described(const Type& type) {
  return fmt::format("{} on {}{}", type.Text(), type.device->name,
                     !type.device->composite() ? ""
                     : type.varies == 0        ? ", replicated"
                                               : ", not replicated");
}

// The device through which the program involves other processes: by a
// collective, or by an output from `first_write` on. Null if there is none.
Device* SharedDevice(const Graph& graph, size_t first_write) {
  if (SpanningDevice(graph) == nullptr) return nullptr;
  for (const ValueId id : std::span(graph.outputs).subspan(first_write)) {
    Device& device = graph.values[id].type.device->holder();
    if (device.spans_processes()) return &device;
  }
  for (const Node* node : NeededNodes(graph, graph.outputs)) {
    const Op* op = node->op;
    const bool meets =
        op == &BuiltIn<"pack">() || op == &BuiltIn<"shard">() ||
        op == &BuiltIn<"unshard">() ||
        ((op->flags & TP_OP_COLLECTIVE) != 0 && !node->inputs.empty());
    if (!meets || !node->device->spans_processes()) continue;
    // One on an inner level stays within the process.
    if (op->def.internal || node->attrs.get().back().kind == TP_NONE ||
        node->attrs.get().back().i == 0) {
      return node->device;
    }
  }
  return nullptr;
}

}  // namespace

TpDevice* Function::SpanningDevice() const {
  return tensorplug::SpanningDevice(traced_.graph);
}

Function::Function(Program traced)
    : traced_(std::move(traced)),
      shared_device_(SharedDevice(traced_.graph, traced_.num_results())) {
  std::map<Variable*, bool> written;
  for (const auto& variable : traced_.reads) written[variable.get()] = false;
  for (const auto& variable : traced_.writes) written[variable.get()] = true;
  for (const auto& [variable, writes] : written) {
    variables_.push_back({variable, writes});
  }
  for (const auto& read : traced_.reads)
    rewrites_.push_back(written[read.get()]);
  guards_body = !traced_.writes.empty() || shared_device_ != nullptr;
  const Graph& graph = traced_.graph;
  for (const ValueId id : std::span(graph.inputs).last(graph.num_constants)) {
    const Value& value = graph.values[id];
    constants_.push_back(value.constant.get());
    if (value.own || value.type.device == nullptr) continue;
    captures |= IsDifferentiable(value.type.dtype);
    if (value.constant->indirect() && value.type.device->composite()) {
      composite_captures_.emplace_back(value.constant.get(), value.type.varies);
    }
  }
  op_by_op_ |= traced_.rereads ||
               std::ranges::count(graph.nodes, &BuiltIn<"with_derivative">(),
                                  &Node::op) != 0;
}

bool Function::Accepts(Args args) const {
  if (args.size() != traced_.num_args()) return false;
  for (size_t i = 0; i < args.size(); ++i) {
    if (args[i] == nullptr) return false;
    Tensor::From(args[i])->SyncVaries();
    if (!traced_.graph.input_type(i).Matches(*args[i])) return false;
  }
  for (const auto& [tensor, varies] : composite_captures_) {
    tensor->SyncVaries();
    if (tensor->varies != varies) return false;
  }
  for (size_t i = 0; i < traced_.reads.size(); ++i) {
    if (traced_.reads[i]->varies() !=
        traced_.graph.input_type(args.size() + i).varies) {
      return false;
    }
  }
  return true;
}

Status Function::Refuse(Args args) const {
  if (args.size() != traced_.num_args()) {
    return Invalid("the function takes {} arguments, not {}",
                   traced_.num_args(), args.size());
  }
  for (size_t i = 0; i < args.size(); ++i) {
    const Type& type = traced_.graph.input_type(i);
    if (args[i] == nullptr || args[i]->device == nullptr) {
      return Invalid("argument {} is not a tensor on a device", i);
    }
    if (!type.Matches(*args[i])) {
      return Invalid("argument {} is {}, but was traced as {}", i,
                     Described(Type::Of(*args[i])), Described(type));
    }
  }
  return Fail(TP_FAILED_PRECONDITION,
              "a variable or a captured tensor is no longer replicated as it "
              "was when the function was traced; trace it again");
}

bool Function::RunsOpByOp(const Recorders& recorders) {
  return op_by_op_ || recorders.tracer() || recorders.Track(constants_);
}

StatusOr<Tensors> Function::RunGraph(const Context& context, Args args) {
  std::vector<const TpTensor*> inputs(args.begin(), args.end());
  inputs.insert(inputs.end(), constants_.begin(), constants_.end());
  const Recorders recorders(context);
  TP_RETURN_IF_ERROR(recorders.PrepareInputs(inputs));
  if (recorders.tracer() == nullptr && !recorders.Track(inputs)) {
    const Context plain(&context);
    TP_ASSIGN_OR_RETURN(const auto plan, plans_.Get(plain));
    Plan::Run run(args, traced_.graph.outputs.size());
    TP_RETURN_IF_ERROR(plan->Execute(plain, run));
    Tensors outputs(std::make_move_iterator(run.outputs.begin()),
                    std::make_move_iterator(run.outputs.end()));
    // An output may be an input or another output, but needs an id of its own.
    for (TensorRef& output : outputs) {
      if (!output->IsPrivate()) output = output->Alias();
    }
    return outputs;
  }
  if (!RunsOpByOp(recorders)) {
    auto outputs = recorders.RunAsOneStep(traced_, derivatives_, inputs);
    if (!IsDeclined(outputs.status())) return outputs;
  }
  TP_ASSIGN_OR_RETURN(Tensors outputs, Replay(context, traced_.graph, inputs));
  for (TensorRef& output : outputs) {
    if (IsOwnResult(*output) && output->IsPrivate()) continue;
    TP_ASSIGN_OR_RETURN(output, RecordTransfer(context, *output, output->home(),
                                               TP_COPY_ALWAYS));
  }
  return outputs;
}

Status Function::PlanPieces(const Context& context, Args args) {
  const auto shards = [](const Ref<Device>& device) {
    return device && device->shards();
  };
  if (std::ranges::none_of(traced_.graph.devices, shards)) return OkStatus();
  TP_ASSIGN_OR_RETURN(const Tensors inputs, ReadInputs(context, args));
  for (const TensorRef& x : inputs) TP_RETURN_IF_ERROR(CheckNotTraced(*x));
  TP_ASSIGN_OR_RETURN(const auto plan, plans_.Get(context));
  return plan->PlanPieces(context, Borrow(inputs));
}

StatusOr<std::string> Function::Text(const Context& context, TpStage stage,
                                     TpFormat format) {
  if (stage == TP_STAGE_DEVICE) {
    if (format != TP_FORMAT_TEXT) {
      return Invalid("what a device compiled is shown only as text");
    }
    TP_ASSIGN_OR_RETURN(const auto plan, plans_.Get(context));
    return plan->DeviceText(context);
  }
  Program shown = traced_;
  if (stage != TP_STAGE_TRACED) shown.graph = Optimize(traced_.graph);
  if (stage != TP_STAGE_PARTITIONED) return Show(context, shown, {}, format);
  TP_ASSIGN_OR_RETURN(shown.graph, Lower(context, shown.graph));
  TP_ASSIGN_OR_RETURN(const Schedule schedule, MakeSchedule(shown.graph));
  return Show(context, shown, schedule.stages, format);
}

}  // namespace tensorplug
