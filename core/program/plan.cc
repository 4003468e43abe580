#include "core/program/plan.h"

#include <algorithm>
#include <atomic>
#include <ranges>

#include "core/execute/indirect.h"
#include "core/execute/transfer.h"
#include "core/program/trace.h"
#include "core/record/variable.h"
#include "support/thread_pool.h"

namespace tensorplug {

namespace {

// A lane mostly waits for its device, so this is not bounded by the CPUs.
constexpr int kMaxLanesAtOnce = 64;
// It starts no thread before it is used.
auto* const lane_pool = new tp::support::ThreadPool(kMaxLanesAtOnce);

Status CheckNotInterrupted(const Context& context) {
  if (context.interrupted == nullptr || !context.interrupted())
    return OkStatus();
  return Fail(TP_CANCELLED, "interrupted between the steps of a program");
}

}  // namespace

inline const TpTensor* Plan::Read(Register i, const Run& run) const {
  if (i == TP_NO_VALUE) return nullptr;
  const size_t given = run.inputs.size();
  if (std::cmp_less(i, given)) return run.inputs[i];
  return (i < first_computed_ ? constants_[i - given]
                              : run.frame[i - first_computed_])
      .get();
}

inline Status Plan::RunStep(const Context& context, const Step& step, Run& run,
                            std::span<TensorRef> results) const {
  absl::InlinedVector<const TpTensor*, 16> inputs;
  for (const Register read : step.reads) {
    inputs.push_back(Read(read, run));
  }
  if (step.piece == nullptr) {
    TensorRef root;
    if (step.defers_view && !Tensor::From(inputs[0])->indirect()) {
      root = MakeIndirect(*Tensor::From(inputs[0]));
      inputs[0] = root.get();
    }
    return ApplyNode(context, *step.node, inputs, results, step.donated);
  }
  Status status = step.piece->Run(context, inputs, results);
  if (step.replacements.empty()) return status;
  if (is_atomic_ ? status.ok() || absl::IsDataLoss(status)
                 : MayHaveOverwritten(status)) {
    for (const auto& [read, output] : step.replacements) {
      run.overwrote[output] = inputs[read] != nullptr;
    }
  }
  return status;
}

Status Plan::RunLane(const Context& context, const Lane& lane, Run& run,
                     const std::atomic<bool>* stop) const {
  for (const Step& step : lane) {
    if (stop != nullptr && *stop) break;
    TP_RETURN_IF_ERROR(CheckNotInterrupted(context));
    absl::InlinedVector<TensorRef, 8> results(step.writes.size());
    TP_RETURN_IF_ERROR(RunStep(context, step, run, results));
    for (size_t i = 0; i < results.size(); ++i) {
      run.frame[step.writes[i] - first_computed_] = std::move(results[i]);
    }
    for (const Register dead : step.frees) {
      run.frame[dead - first_computed_] = {};
    }
  }
  return OkStatus();
}

Status Plan::RunPhase(const Context& context, const Phase& phase,
                      Run& run) const {
  const auto lanes = static_cast<int32_t>(phase.size());
  const auto uses_cpus = [](const Lane& lane) {
    return lane[0].device->is_host() || lane[0].device->has_parts();
  };
  // A lane that waits for a chip takes no share of the CPUs, but it does count
  // against a limit that the caller has set.
  const auto sharers = static_cast<int32_t>(
      context.threads > 0 ? lanes : std::ranges::count_if(phase, uses_cpus));
  const int32_t budget = context.threads > 0 ? context.threads : cpus_;
  if (lanes == 1 || sharers > budget) {
    for (const Lane& lane : phase) {
      TP_RETURN_IF_ERROR(RunLane(context, lane, run));
    }
    return OkStatus();
  }
  Context share(&context);
  share.threads = budget / std::max(sharers, 1);
  std::vector<Status> statuses(lanes);
  std::atomic<bool> failed = false;
  lane_pool->RunTasks(lanes, lanes, [&](int64_t i) {
    statuses[i] = RunLane(share, phase[i], run, &failed);
    if (!statuses[i].ok()) failed = true;
  });
  for (const Status& status : statuses) TP_RETURN_IF_ERROR(status);
  return OkStatus();
}

[[gnu::noinline]] Status Plan::RunPhases(const Context& context,
                                         std::span<const Phase> phases,
                                         Run& run) const {
  run.frame.resize(num_computed_);
  for (const Phase& phase : phases) {
    TP_RETURN_IF_ERROR(RunPhase(context, phase, run));
  }
  return OkStatus();
}

Status Plan::RunToEnd(const Context& context, size_t first_phase,
                      Run& run) const {
  if (only_piece_ != nullptr) {
    TP_RETURN_IF_ERROR(RunStep(context, *only_piece_, run, run.outputs));
  } else {
    TP_RETURN_IF_ERROR(
        RunPhases(context, std::span(phases_).subspan(first_phase), run));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      run.outputs[i] = TensorRef(Tensor::From(Read(outputs_[i], run)));
    }
    run.frame.clear();
  }
  run.ran_all_steps = true;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    TensorRef& output = run.outputs[i];
    if (!output->indirect() && (run.overwrote[i] || IsOwnResult(*output))) {
      continue;
    }
    Context copying(&context);
    if (overwrites()) copying.RequireFinish();
    TP_ASSIGN_OR_RETURN(output, Resolve(copying, *output));
    if (IsOwnResult(*output)) continue;
    TP_ASSIGN_OR_RETURN(output, Duplicate(copying, *output));
  }
  return OkStatus();
}

Status Plan::RunEarly(const Context& context, Run& run) const {
  if (!overwrites()) return RunToEnd(context, 0, run);
  if (only_piece_ != nullptr) return OkStatus();
  TP_RETURN_IF_ERROR(
      RunPhases(context, std::span(phases_).first(first_late_), run));
  return CheckNotInterrupted(context);
}

Status Plan::RunLate(const Context& context, Run& run) const {
  if (!overwrites()) return OkStatus();
  Context late(&context);
  if (!is_atomic_) late.RequireFinish();
  return RunToEnd(late, first_late_, run);
}

Status Plan::CheckComponents(const Context& context, const Step& step,
                             const Run& run) const {
  Tensors args;
  for (const Register read : step.reads) {
    // What is still to be computed has a known shape.
    Tensor* arg = Tensor::From(Read(read, run));
    TensorRef& resolved = args.emplace_back();
    if (arg == nullptr || !has_late_unknown_dims_) continue;
    TP_ASSIGN_OR_RETURN(resolved, Resolve(context, *arg));
  }
  return step.component_check->Run(context, *step.device, Borrow(args));
}

Status Plan::Verify(const Context& context, const Run& run,
                    size_t num_unchecked) const {
  const auto check_all = [&](std::span<const TensorRef> tensors) {
    for (const TensorRef& x : tensors) {
      if (x) TP_RETURN_IF_ERROR(CheckComputed(context, *x));
    }
    return OkStatus();
  };
  if (inputs_may_fail_late_) {
    for (const TpTensor* input : run.inputs.first(num_unchecked)) {
      TP_RETURN_IF_ERROR(CheckComputed(context, *Tensor::From(input)));
    }
    TP_RETURN_IF_ERROR(check_all(constants_));
  }
  if (results_may_fail_late_) {
    TP_RETURN_IF_ERROR(check_all(run.frame));
    TP_RETURN_IF_ERROR(check_all(run.outputs));
  }
  if (!overwrites() ||
      !(has_late_unknown_dims_ || context.fallback == TP_FALLBACK_FORBID)) {
    return OkStatus();
  }
  for (const Phase& phase : std::span(phases_).subspan(first_late_)) {
    for (const Step& step : phase | std::views::join) {
      if (step.component_check)
        TP_RETURN_IF_ERROR(CheckComponents(context, step, run));
    }
  }
  return OkStatus();
}

Status Plan::PlanPieces(const Context& context, Args inputs) const {
  Run run(inputs, 0);
  run.frame.resize(num_computed_);
  for (const Step& step : phases_ | std::views::join | std::views::join) {
    if (step.piece == nullptr) continue;
    std::vector<const TpTensor*> args;
    args.reserve(step.reads.size());
    for (const Register read : step.reads) args.push_back(Read(read, run));
    if (std::ranges::count(args, nullptr) != 0) continue;
    TP_ASSIGN_OR_RETURN(Tensors results, step.piece->Plan(context, args));
    for (size_t i = 0; i < results.size(); ++i) {
      run.frame[step.writes[i] - first_computed_] = std::move(results[i]);
    }
  }
  return OkStatus();
}

StatusOr<std::string> Plan::DeviceText(const Context& context) const {
  std::string text;
  for (const Phase& phase : phases_) {
    for (const Lane& lane : phase) {
      for (const Step& step : lane) {
        if (!step.remark.empty()) {
          text += fmt::format("# {} declined a piece: {}\n", step.device->name,
                              step.remark);
        }
        if (step.piece == nullptr) {
          text += fmt::format("# {} on {}, not compiled\n", step.node->op->name,
                              step.device->name);
          continue;
        }
        TP_ASSIGN_OR_RETURN(const std::string own, step.piece->Text(context));
        text += fmt::format("# piece on {}\n{}{}", step.device->name, own,
                            own.ends_with('\n') ? "" : "\n");
      }
    }
  }
  return text;
}

}  // namespace tensorplug
