// The calls of a Function, and what they do to its variables.

#include <algorithm>
#include <exception>
#include <new>
#include <utility>

#include "core/program/function.h"

namespace tensorplug {
namespace {

template <typename Body>
Status CatchingBadAlloc(Body body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

// A plugin's piece may overwrite its arguments. A failure after that is
// TP_DATA_LOSS, even if the cause is that memory ran out.
Status WithDataLoss(const Plan::Run& run, Status status) {
  if (MayHaveOverwritten(status) ||
      std::ranges::count(run.overwrote, true) == 0) {
    return status;
  }
  return ToStatus(NewError(TP_DATA_LOSS, "%.*s",
                           static_cast<int>(status.message().size()),
                           status.message().data()));
}

thread_local bool (*callers_interrupted)() = nullptr;

// Calls the caller's `interrupted` with this thread's ForkDelay paused. That
// function may wait for a thread that is forking, as Python's does for the GIL.
// The pause is safe, since a device asks only while it has overwritten nothing.
bool InterruptedWhileForksProceed() {
  auto* const interrupted = callers_interrupted;
  if (interrupted == nullptr) return false;
  const ForkDelay::Pause pause;
  const bool answer = interrupted();
  callers_interrupted = interrupted;  // It may have made a call of its own.
  return answer;
}

}  // namespace

inline StatusOr<const Plan*> Function::PlanFor(
    const Context& context, Args args, std::shared_ptr<const Plan>& holder) {
  if (!Accepts(args)) return Refuse(args);
  for (const TpTensor* arg : args) TP_RETURN_IF_ERROR(CheckNotTraced(*arg));
  if (const Plan* plan = plans_.final_plan()) return plan;
  TP_ASSIGN_OR_RETURN(holder, plans_.Get(context));
  return holder.get();
}

// Runs `body`. If other processes are involved, it does so through the
// run_together hook, so that they agree on whether it failed.
Status Function::RunTogether(const Context& context,
                             absl::FunctionRef<Status()> body) const {
  // A call that must finish is part of one that the processes have agreed on.
  if (shared_device_ == nullptr || context.must_finish) return body();
  struct Request {
    absl::FunctionRef<Status()> body;
    bool has_run = false;
  } request = {body};
  const auto call = [](void* argument) noexcept -> TpError* {
    Request& request = *static_cast<Request*>(argument);
    request.has_run = true;
    try {
      const Status status = CatchingBadAlloc(request.body);
      return status.ok() ? nullptr : ToError(status);
    } catch (const std::exception& error) {
      return NewError(TP_INTERNAL, "%s", error.what());
    }
  };
  const Context plain(&context);
  const Status status =
      shared_device_->Call(&TpHooks::run_together, &plain, +call, &request);
  return IsDeclined(status) && !request.has_run ? body() : status;
}

Status Function::RunBody(const Context& context,
                         absl::FunctionRef<Status()> body) {
  Transaction transaction(variables_, /*open=*/true);
  TP_RETURN_IF_ERROR(RunTogether(context, [&] {
    TP_RETURN_IF_ERROR(transaction.Begin(context));
    transaction.ReleaseUnwritten();
    return body();
  }));
  transaction.Commit();
  return OkStatus();
}

StatusOr<Tensors> Function::ReadInputs(const Context& context, Args args) {
  if (!Accepts(args)) return Refuse(args);
  Tensors inputs;
  for (const TpTensor* arg : args) inputs.emplace_back(Tensor::From(arg));
  for (const auto& variable : traced_.reads) {
    TP_ASSIGN_OR_RETURN(inputs.emplace_back(), variable->Read(context));
  }
  return inputs;
}

// There is no `transaction` under a trace.
StatusOr<Tensors> Function::ReadAndRun(const Context& context, Args args,
                                       Transaction* transaction) {
  TP_ASSIGN_OR_RETURN(const Tensors inputs, ReadInputs(context, args));
  if (transaction != nullptr) transaction->ReleaseUnwritten();
  return RunGraph(context, Borrow(inputs));
}

Status Function::CallRecorded(const Context& context, Args args,
                              std::span<TpTensor*> results) {
  Tensors outputs;
  const auto written = [&](size_t i) -> TensorRef& {
    return outputs[results.size() + i];
  };
  if (Recorders(context).tracer() != nullptr) {
    TP_ASSIGN_OR_RETURN(outputs, ReadAndRun(context, args, nullptr));
    for (size_t i = 0; i < traced_.writes.size(); ++i) {
      TP_RETURN_IF_ERROR(
          traced_.writes[i]->Assign(context, *written(i), /*add=*/false));
    }
  } else {
    Transaction transaction(variables_);
    TP_RETURN_IF_ERROR(RunTogether(context, [&] {
      TP_RETURN_IF_ERROR(transaction.Begin(context));
      TP_ASSIGN_OR_RETURN(outputs, ReadAndRun(context, args, &transaction));
      if (traced_.writes.empty()) return OkStatus();
      for (const TensorRef& output : outputs) {
        TP_RETURN_IF_ERROR(CheckComputed(Context(&context), *output));
      }
      return OkStatus();
    }));
    for (size_t i = 0; i < traced_.writes.size(); ++i) {
      Transaction::Stage(*traced_.writes[i], std::move(written(i)));
    }
    transaction.Commit();
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = outputs[i].release();
  return OkStatus();
}

// For a function with no variables and no other processes.
inline Status Function::CallAlone(const Context& context, Plan::Run& run) {
  std::shared_ptr<const Plan> holder;
  TP_ASSIGN_OR_RETURN(const Plan* plan, PlanFor(context, run.inputs, holder));
  return WithDataLoss(
      run, CatchingBadAlloc([&] { return plan->Execute(context, run); }));
}

Status Function::CallInTransaction(const Context& context, Plan::Run& run) {
  Transaction transaction(variables_);
  std::shared_ptr<const Plan> holder;
  const Plan* plan = nullptr;
  absl::InlinedVector<const TpTensor*, 32> inputs(run.inputs.begin(),
                                                  run.inputs.end());
  absl::InlinedVector<TensorRef, 32> held;
  TP_RETURN_IF_ERROR(RunTogether(context, [&] {
    TP_RETURN_IF_ERROR(transaction.Begin(context));
    TP_ASSIGN_OR_RETURN(plan, PlanFor(context, run.inputs, holder));
    for (size_t i = 0; i < rewrites_.size(); ++i) {
      const Variable& variable = *traced_.reads[i];
      TP_ASSIGN_OR_RETURN(Tensor * value, variable.Held());
      inputs.push_back(value);
      // A value can be overwritten only while its variable alone holds it.
      if (!rewrites_[i] || !Transaction::MayOverwrite(variable)) {
        held.emplace_back(value);
      }
    }
    transaction.ReleaseUnwritten();
    run.inputs = inputs;
    TP_RETURN_IF_ERROR(plan->RunEarly(context, run));
    if (traced_.writes.empty()) return OkStatus();
    return plan->Verify(context, run, traced_.num_args());
  }));
  Status status;
  if (plan->overwrites()) {
    transaction.Hide();
    Context late(&context);
    if (late.interrupted != nullptr &&
        late.interrupted != InterruptedWhileForksProceed) {
      callers_interrupted =
          std::exchange(late.interrupted, InterruptedWhileForksProceed);
    }
    status = CatchingBadAlloc([&] { return plan->RunLate(late, run); });
  }
  if (variables_.empty()) return WithDataLoss(run, status);
  Conclude(transaction, run, status);
  return status;
}

// Updates the variables after a run that ended with `status`. They get their
// new values, keep their old ones, or are marked as lost.
void Function::Conclude(Transaction& transaction, Plan::Run& run,
                        const Status& status) const {
  const size_t first = traced_.num_results();
  const std::span values = std::span(run.outputs).subspan(first);
  const std::span overwrote = std::span(run.overwrote).subspan(first);
  if (!status.ok()) {
    // The other processes have gone on to their new values.
    const bool is_alone = shared_device_ == nullptr;
    if (is_alone && std::ranges::count(overwrote, true) == 0) return;
    // If only a result could not be copied, the new values are all there.
    std::ranges::fill(std::span(run.outputs).first(first), TensorRef());
    bool is_whole = run.ran_all_steps;
    for (size_t i = 0; is_whole && i < values.size(); ++i) {
      is_whole =
          overwrote[i] || (!values[i]->indirect() && IsOwnResult(*values[i]));
    }
    if (!is_whole) {
      for (size_t i = 0; i < values.size(); ++i) {
        if (overwrote[i] || !is_alone)
          transaction.Lose(*traced_.writes[i], status);
      }
      return;
    }
  }
  for (size_t i = 0; i < values.size(); ++i) {
    Transaction::Stage(*traced_.writes[i], std::move(values[i]));
  }
  transaction.Commit();
}

Status Function::Call(const Context& context, Args args,
                      std::span<TpTensor*> results) {
  if (results.size() != traced_.num_results()) {
    return Invalid("the function has {} results, not {}", traced_.num_results(),
                   results.size());
  }
  if (context.recording != nullptr) return CallRecorded(context, args, results);
  Plan::Run run(args, traced_.graph.outputs.size());
  TP_RETURN_IF_ERROR(variables_.empty() && shared_device_ == nullptr
                         ? CallAlone(context, run)
                         : CallInTransaction(context, run));
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = run.outputs[i].release();
  }
  return OkStatus();
}

}  // namespace tensorplug
