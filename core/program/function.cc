#include "core/program/function.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <map>
#include <new>

#include "core/program/passes.h"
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

// Runs a program that has no variables. If it is a plugin's piece, it may
// overwrite its arguments. A failure after that is TP_DATA_LOSS, even if the
// cause is that memory ran out.
Status CallWithoutVariables(const Context& context, const Plan& plan,
                            const Plan::Run& run) {
  Status status;
  try {
    status = plan.Execute(context, run);
  } catch (const std::bad_alloc&) {
    status = OutOfMemory();
  }
  if (MayHaveOverwritten(status) ||
      std::ranges::count(run.overwrote, true) == 0) {
    return status;
  }
  return ToStatus(NewError(TP_DATA_LOSS, "%.*s",
                           static_cast<int>(status.message().size()),
                           status.message().data()));
}

}  // namespace

Function::Function(Program traced) : traced_(std::move(traced)) {
  std::map<Variable*, bool> written;
  for (const auto& variable : traced_.reads) written[variable.get()] = false;
  for (const auto& variable : traced_.writes) written[variable.get()] = true;
  variables_.assign(written.begin(), written.end());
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

Function::Locks Function::LockVariables() const {
  Locks locks;
  for (const auto& entry : variables_) {
    locks.emplace_back(entry.first->mutex(), std::defer_lock);
  }
  // It waits with no lock held, since the program that it waits for may be in a
  // host call that reads another of these variables.
  const auto is_taken = [](auto& lock) { return !lock && !lock.try_lock(); };
  for (auto awaited = locks.begin(); awaited != locks.end();
       awaited = std::ranges::find_if(locks, is_taken)) {
    for (auto& lock : locks) {
      if (lock) lock.unlock();
    }
    awaited->lock();
  }
  return locks;
}

void Function::UnlockUnwritten(Locks& locks) const {
  for (size_t i = 0; i < locks.size(); ++i) {
    if (!variables_[i].second) locks[i].unlock();
  }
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
    Tensors outputs(traced_.graph.outputs.size());
    absl::InlinedVector<bool, 32> overwrote(outputs.size());
    TP_RETURN_IF_ERROR(plan->Execute(plain, {args, outputs, overwrote}));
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

Status Function::CallRecorded(const Context& context, Args args,
                              std::span<TpTensor*> results) {
  const bool traced = Recorders(context).tracer() != nullptr;
  Locks locks = traced ? Locks() : LockVariables();
  if (!Accepts(args)) return Refuse(args);
  Tensors inputs;
  for (const TpTensor* arg : args) inputs.emplace_back(Tensor::From(arg));
  for (const auto& variable : traced_.reads) {
    TP_ASSIGN_OR_RETURN(inputs.emplace_back(), variable->Read(context));
  }
  UnlockUnwritten(locks);
  TP_ASSIGN_OR_RETURN(Tensors outputs, RunGraph(context, Borrow(inputs)));
  for (size_t i = 0; i < traced_.writes.size(); ++i) {
    TensorRef& value = outputs[results.size() + i];
    if (traced) {
      TP_RETURN_IF_ERROR(
          traced_.writes[i]->Assign(context, *value, /*add=*/false));
    } else {
      traced_.writes[i]->Hold(std::move(value));
    }
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = outputs[i].release();
  return OkStatus();
}

Status Function::CallWithVariables(const Context& context, const Plan& plan,
                                   Plan::Run run) const {
  Locks locks = LockVariables();
  // A value can only be overwritten while its variable alone holds it, so such
  // a value is borrowed. That is safe in a program without host calls, since
  // only a host call could assign to the locked variable meanwhile.
  absl::InlinedVector<const TpTensor*, 32> inputs(run.inputs.begin(),
                                                  run.inputs.end());
  absl::InlinedVector<TensorRef, 32> held;
  for (const auto& variable : traced_.reads) {
    TP_ASSIGN_OR_RETURN(Tensor * value, variable->Held());
    inputs.push_back(value);
    held.emplace_back(value);
  }
  if (!Accepts(run.inputs)) return Refuse(run.inputs);
  for (const int32_t input : traced_.graph.replaces) {
    if (input != TP_NO_VALUE && !plan.calls_host()) {
      held[input - run.inputs.size()] = TensorRef();
    }
  }
  UnlockUnwritten(locks);

  run.inputs = inputs;
  const size_t first = traced_.num_results();
  Status status = OutOfMemory();  // Stays if the run throws.
  const absl::Cleanup commit = [&] {
    for (size_t i = 0; i < traced_.writes.size(); ++i) {
      if (status.ok()) {
        traced_.writes[i]->Hold(std::move(run.outputs[first + i]));
      } else if (run.overwrote[first + i]) {
        traced_.writes[i]->Lose(status);
      }
    }
  };
  status = plan.Execute(context, run);
  return Status(status);
}

Status Function::Call(const Context& context, Args args,
                      std::span<TpTensor*> results) {
  if (results.size() != traced_.num_results()) {
    return Invalid("the function has {} results, not {}", traced_.num_results(),
                   results.size());
  }
  if (context.recording != nullptr) return CallRecorded(context, args, results);
  if (!Accepts(args)) return Refuse(args);
  for (const TpTensor* arg : args) TP_RETURN_IF_ERROR(CheckNotTraced(*arg));

  const Plan* plan = plans_.final_plan();
  std::shared_ptr<const Plan> current;
  if (plan == nullptr) {
    TP_ASSIGN_OR_RETURN(current, plans_.Get(context));
    plan = current.get();
  }
  absl::InlinedVector<TensorRef, 16> outputs(traced_.graph.outputs.size());
  absl::InlinedVector<bool, 32> overwrote(outputs.size());
  const Plan::Run run = {args, outputs, overwrote};
  TP_RETURN_IF_ERROR(variables_.empty()
                         ? CallWithoutVariables(context, *plan, run)
                         : CallWithVariables(context, *plan, run));
  for (size_t i = 0; i < results.size(); ++i) results[i] = outputs[i].release();
  return OkStatus();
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
  return Show(context, shown, Partition(shown.graph), format);
}

}  // namespace tensorplug
