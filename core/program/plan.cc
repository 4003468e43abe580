#include "core/program/plan.h"

#include <algorithm>

#include "core/execute/indirect.h"
#include "core/execute/transfer.h"
#include "core/program/trace.h"
#include "support/thread_pool.h"

namespace tensorplug {

// A lane mostly waits for its device, so this is not bounded by the CPUs.
constexpr int kMaxLanesAtOnce = 64;

inline const TpTensor* Plan::Read(Register i, const Run& run,
                                  const Frame& frame) const {
  if (i == TP_NO_VALUE) return nullptr;
  const size_t given = run.inputs.size();
  if (std::cmp_less(i, given)) return run.inputs[i];
  return (i < first_computed_ ? constants_[i - given]
                              : frame[i - first_computed_])
      .get();
}

inline Status Plan::RunStep(const Context& context, const Step& step,
                            const Frame& frame, const Run& run,
                            std::span<TensorRef> results) const {
  absl::InlinedVector<const TpTensor*, 16> inputs;
  for (const Register read : step.reads) {
    inputs.push_back(Read(read, run, frame));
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
  if (!step.replacements.empty() && MayHaveOverwritten(status)) {
    for (const auto& [read, output] : step.replacements) {
      run.overwrote[output] = inputs[read] != nullptr;
    }
  }
  return status;
}

Status Plan::RunLane(const Context& context, const Lane& lane, Frame& frame,
                     const Run& run) const {
  for (const Step& step : lane) {
    absl::InlinedVector<TensorRef, 8> results(step.writes.size());
    TP_RETURN_IF_ERROR(RunStep(context, step, frame, run, results));
    for (size_t i = 0; i < results.size(); ++i) {
      frame[step.writes[i] - first_computed_] = std::move(results[i]);
    }
    for (const Register dead : step.frees) frame[dead - first_computed_] = {};
  }
  return OkStatus();
}

Status Plan::RunPhase(const Context& context, const Phase& phase, Frame& frame,
                      const Run& run) const {
  const auto lanes = static_cast<int32_t>(phase.size());
  if (lanes == 1 || (context.threads > 0 && context.threads < lanes)) {
    for (const Lane& lane : phase) {
      TP_RETURN_IF_ERROR(RunLane(context, lane, frame, run));
    }
    return OkStatus();
  }
  Context share(&context);
  share.threads /= lanes;
  static auto* const pool = new tp::support::ThreadPool(kMaxLanesAtOnce);
  std::vector<Status> statuses(lanes);
  pool->RunTasks(lanes, lanes, [&](int64_t i) {
    statuses[i] = RunLane(share, phase[i], frame, run);
  });
  for (const Status& status : statuses) TP_RETURN_IF_ERROR(status);
  return OkStatus();
}

[[gnu::noinline]] Status Plan::RunPhases(const Context& context,
                                         const Run& run) const {
  Frame frame(num_computed_);
  for (const Phase& phase : phases_) {
    TP_RETURN_IF_ERROR(RunPhase(context, phase, frame, run));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    run.outputs[i] = TensorRef(Tensor::From(Read(outputs_[i], run, frame)));
  }
  return OkStatus();
}

Status Plan::Execute(const Context& context, const Run& run) const {
  TP_RETURN_IF_ERROR(only_piece_ != nullptr
                         ? RunStep(context, *only_piece_, {}, run, run.outputs)
                         : RunPhases(context, run));
  for (size_t i = 0; i < outputs_.size(); ++i) {
    TensorRef& output = run.outputs[i];
    if (output->indirect()) {
      TP_ASSIGN_OR_RETURN(output, Resolve(context, *output));
    }
    if (run.overwrote[i] || IsOwnResult(*output)) continue;
    TP_ASSIGN_OR_RETURN(output, Duplicate(context, *output));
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
