#pragma once

#include "core/execute/executable.h"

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
// A plan never changes, so any number of threads may run it. A run stops at the
// first error, and says which of its inputs it had overwritten by then.
class Plan {
 public:
  // The graph's arguments and outputs in one run.
  struct Run {
    Args inputs;
    std::span<TensorRef> outputs;
    // For each output: whether the input that it replaces has been overwritten.
    std::span<bool> overwrote;
  };

  static StatusOr<std::shared_ptr<const Plan>> Compile(const Context& context,
                                                       Graph lowered);

  bool calls_host() const { return calls_host_; }

  // Each output is a result of its own, in the sense of IsOwnResult.
  Status Execute(const Context& context, const Run& run) const;

  // What each device says of its pieces.
  StatusOr<std::string> DeviceText(const Context& context) const;

 private:
  class Builder;

  // Names a value that passes between steps. The run's inputs come first, then
  // `constants_`, and then what steps compute, which the run's frame holds.
  using Register = int32_t;
  using Frame = absl::InlinedVector<TensorRef, 32>;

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
  };
  using Lane = std::vector<Step>;
  using Phase = std::vector<Lane>;  // Its lanes run side by side.

  const TpTensor* Read(Register i, const Run& run, const Frame& frame) const;
  Status RunStep(const Context& context, const Step& step, const Frame& frame,
                 const Run& run, std::span<TensorRef> results) const;
  Status RunLane(const Context& context, const Lane& lane, Frame& frame,
                 const Run& run) const;
  Status RunPhase(const Context& context, const Phase& phase, Frame& frame,
                  const Run& run) const;
  Status RunPhases(const Context& context, const Run& run) const;

  Graph graph_;  // Steps point into it, and it keeps their devices open.
  Tensors constants_;
  std::vector<Phase> phases_;
  std::vector<Register> outputs_;
  // Set if one piece makes all the outputs, in order. It needs no frame.
  const Step* only_piece_ = nullptr;
  Register first_computed_ = 0;
  size_t num_computed_ = 0;
  bool calls_host_ = false;
};

}  // namespace tensorplug
