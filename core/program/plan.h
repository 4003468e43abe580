#pragma once

#include "core/execute/executable.h"
#include "core/program/component_check.h"

namespace tensorplug {

// Whether a run that ended with `status` may have overwritten the arguments
// that it replaces. A run that timed out or was interrupted may still be going.
inline bool MayHaveOverwritten(const Status& status) {
  return status.ok() || absl::IsDataLoss(status) ||
         absl::IsDeadlineExceeded(status) || absl::IsCancelled(status);
}

// Whether no write to another tensor can change `result`.
inline bool IsOwnResult(const Tensor& result) {
  if (!result.has_views()) return !result.IsExposed();
  return result.IsPrivate() && (result.flags & ~TP_TENSOR_TRACED) == 0;
}

// A graph that is ready to run, as a list of phases. A phase has a lane for
// each device that works at the same time, and a lane is a list of steps:
// compiled pieces, and single nodes that are dispatched as they would be
// eagerly. Values pass between steps in registers, and are freed after their
// last use.
//
// The phases are early or late, as the stages of a Schedule are, and only the
// late ones overwrite inputs.
//
// A plan never changes, so any number of threads may run it. A run stops at the
// first error, and says which of its inputs it had overwritten by then.
class Plan {
 public:
  // The state of one run.
  struct Run {
    Run(Args inputs, size_t num_outputs)
        : inputs(inputs), outputs(num_outputs), overwrote(num_outputs) {}

    Args inputs;
    absl::InlinedVector<TensorRef, 16> outputs;
    // For each output: whether the input that it replaces has been overwritten.
    absl::InlinedVector<bool, 32> overwrote;
    absl::InlinedVector<TensorRef, 32> frame;  // What steps have computed.
    bool ran_all_steps = false;
  };

  static StatusOr<std::shared_ptr<const Plan>> Compile(const Context& context,
                                                       Graph lowered);

  // Each output is a result of its own, in the sense of IsOwnResult.
  Status Execute(const Context& context, Run& run) const {
    TP_RETURN_IF_ERROR(RunEarly(context, run));
    return RunLate(context, run);
  }

  // The two halves of Execute. Only a device that has TP_DEVICE_ATOMIC_RUNS can
  // be interrupted in the second, and none times out there.
  Status RunEarly(const Context& context, Run& run) const;
  Status RunLate(const Context& context, Run& run) const;
  bool overwrites() const { return first_late_ < phases_.size(); }

  // Called between RunEarly and RunLate. Reports any fault in the inputs that
  // could still make the run fail. The inputs from `num_unchecked` on are known
  // to carry no failure.
  Status Verify(const Context& context, const Run& run,
                size_t num_unchecked) const;

  // Calls TpExecutable.plan for each piece whose arguments are known without
  // running anything.
  Status PlanPieces(const Context& context, Args inputs) const;
  // What each device says of its pieces.
  StatusOr<std::string> DeviceText(const Context& context) const;

 private:
  class Builder;

  // Names a value that passes between steps. The run's inputs come first, then
  // `constants_`, and then what steps compute, which the run's frame holds.
  using Register = int32_t;

  struct Step {
    const Node* node;  // Null for a piece.
    std::unique_ptr<Executable> piece;
    std::string remark;  // Why the device declined the node's piece.
    Device* device;
    std::vector<Register> reads;
    std::vector<Register> writes;
    std::vector<Register> frees;  // Those that no later step needs.
    uint64_t donated = 0;         // Of a node's reads, those that it frees.
    bool defers_view = false;     // Its result is to be an indirect view.
    // Of a piece: an index into `reads`, and the output that replaces it.
    std::vector<std::pair<size_t, size_t>> replacements;
    // Of a late piece on a composite device.
    std::unique_ptr<ComponentCheck> component_check;
  };
  using Lane = std::vector<Step>;
  using Phase = std::vector<Lane>;  // Its lanes run side by side.

  const TpTensor* Read(Register i, const Run& run) const;
  Status RunStep(const Context& context, const Step& step, Run& run,
                 std::span<TensorRef> results) const;
  Status RunLane(const Context& context, const Lane& lane, Run& run,
                 const std::atomic<bool>* stop = nullptr) const;
  Status RunPhase(const Context& context, const Phase& phase, Run& run) const;
  Status RunPhases(const Context& context, std::span<const Phase> phases,
                   Run& run) const;
  // Runs the last phases, and sets the outputs.
  Status RunToEnd(const Context& context, size_t first_phase, Run& run) const;
  Status CheckComponents(const Context& context, const Step& step,
                         const Run& run) const;

  Graph graph_;  // Steps point into it, and it keeps their devices open.
  Tensors constants_;
  std::vector<Phase> phases_;
  std::vector<Register> outputs_;
  // Set if one piece makes all the outputs, in order. It needs no frame.
  const Step* only_piece_ = nullptr;
  Register first_computed_ = 0;
  size_t num_computed_ = 0;
  size_t first_late_ = SIZE_MAX;  // Among the phases.
  bool is_atomic_ = false;        // As in Schedule.
  bool has_late_unknown_dims_ = false;
  // Whether an input, and whether an early step's result, may carry a failure.
  bool inputs_may_fail_late_ = false;
  bool results_may_fail_late_ = false;
  // The CPUs that lanes share, if the caller sets no limit on threads.
  int cpus_ = 1;
};

}  // namespace tensorplug
