#include "core/program/plan.h"

#include <algorithm>
#include <future>

#include "core/movement/transfer.h"

namespace tensorplug {

// Borrows the inputs and the constants, and owns the rest.
class Plan::Frame {
 public:
  Frame(const Plan& plan, Args inputs)
      : tensors_(plan.num_registers_),
        borrowed_(inputs.size() + plan.constants_.size()) {
    const TpTensor** next = tensors_.data();
    for (const TpTensor* input : inputs) *next++ = input;
    for (const TensorRef& constant : plan.constants_) *next++ = constant.get();
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() {
    for (size_t i = borrowed_; i < tensors_.size(); ++i) Free(i);
  }

  const TpTensor* operator[](Register i) const {
    return i == TP_NO_VALUE ? nullptr : tensors_[i];
  }
  void Set(std::span<const Register> registers, std::span<TensorRef> tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      tensors_[registers[i]] = tensors[i].release();
    }
  }
  void Free(size_t i) {
    TensorRef::Adopt(Tensor::From(std::exchange(tensors_[i], nullptr)));
  }

 private:
  absl::InlinedVector<const TpTensor*, 32> tensors_;
  const size_t borrowed_;
};

bool Plan::IsCurrent() const {
  return std::ranges::all_of(versions_, [](const auto& seen) {
    return seen.first->version() == seen.second;
  });
}

inline Status Plan::RunPiece(const Context& context, const Step& step,
                             std::span<const TpTensor*> inputs,
                             std::span<TensorRef> results, const Run& run) {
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
    absl::InlinedVector<const TpTensor*, 16> inputs;
    for (const Register read : step.reads) inputs.push_back(frame[read]);
    if (step.piece != nullptr) {
      absl::InlinedVector<TensorRef, 8> results(step.writes.size());
      TP_RETURN_IF_ERROR(RunPiece(context, step, inputs, results, run));
      frame.Set(step.writes, results);
    } else {
      TP_ASSIGN_OR_RETURN(Tensors results,
                          ApplyNode(context, *step.node, inputs, step.donated));
      frame.Set(step.writes, results);
    }
    for (const Register dead : step.frees) frame.Free(dead);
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
  std::vector<std::future<Status>> others;
  others.reserve(phase.size());
  for (size_t i = 1; i < phase.size(); ++i) {
    others.push_back(std::async(std::launch::async, [&, i] {
      return RunLane(share, phase[i], frame, run);
    }));
  }
  Status status = RunLane(share, phase[0], frame, run);
  for (std::future<Status>& other : others) status.Update(other.get());
  return status;
}

[[gnu::noinline]] Status Plan::RunPhases(const Context& context,
                                         const Run& run) const {
  Frame frame(*this, run.inputs);
  for (const Phase& phase : phases_) {
    TP_RETURN_IF_ERROR(RunPhase(context, phase, frame, run));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    run.outputs[i] = TensorRef(Tensor::From(frame[outputs_[i]]));
  }
  return OkStatus();
}

inline Status Plan::RunOnlyPiece(const Context& context, const Run& run) const {
  absl::InlinedVector<const TpTensor*, 16> inputs;
  const size_t given = run.inputs.size();
  for (const size_t read : only_piece_->reads) {
    inputs.push_back(read < given ? run.inputs[read]
                                  : constants_[read - given].get());
  }
  return RunPiece(context, *only_piece_, inputs, run.outputs, run);
}

Status Plan::Execute(const Context& context, const Run& run) const {
  TP_RETURN_IF_ERROR(only_piece_ != nullptr ? RunOnlyPiece(context, run)
                                            : RunPhases(context, run));
  for (size_t i = 0; i < outputs_.size(); ++i) {
    TensorRef& output = run.outputs[i];
    if (run.overwrote[i] ||
        (output->home().strided() ? output->IsPrivate() && output->flags == 0
                                  : !output->is_foreign())) [[likely]] {
      continue;
    }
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
