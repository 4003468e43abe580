// A program that is ready to run: compiled pieces, and the steps between them.

#ifndef TENSORPLUG_CORE_PROGRAM_PLAN_H_
#define TENSORPLUG_CORE_PROGRAM_PLAN_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/dispatch/piece.h"
#include "core/program/graph.h"

namespace tensorplug {

// Whether a run that ended so may have overwritten what it replaces. One that
// was given up may still be going.
inline bool MayHaveOverwritten(const Status& status) {
  return status.ok() || absl::IsDataLoss(status) ||
         absl::IsDeadlineExceeded(status) || absl::IsCancelled(status);
}

class Plan {
 public:
  // One run's view of the graph's inputs and outputs.
  struct Run {
    Args inputs;
    std::span<TensorRef> outputs;
    // For each output: whether the input that it replaces has been overwritten.
    std::span<bool> overwrote;
  };

  static StatusOr<std::shared_ptr<const Plan>> Compile(const Context& context,
                                                       const Graph& traced);

  // False once a captured tensor was written to, since a device may have made
  // its own copy of it.
  bool IsCurrent() const;
  bool is_always_current() const { return versions_.empty(); }
  bool calls_host() const { return calls_host_; }

  // No write to anything else can reach an output, unless that replaces an
  // input.
  Status Execute(const Context& context, const Run& run) const;

  // What each device says of its pieces.
  StatusOr<std::string> DeviceText(const Context& context) const;

 private:
  class Builder;
  class Frame;

  // An index into a frame, which holds the values that pass between steps: the
  // inputs, then `constants_`, then what steps compute.
  using Register = int32_t;

  struct Step {
    const Node* node;  // Null for a piece.
    std::unique_ptr<Piece> piece;
    std::string remark;  // Why the device declined the node's piece.
    Device* device;
    std::vector<Register> reads;
    std::vector<Register> writes;
    std::vector<Register> frees;  // Those that no later step needs.
    uint64_t donated = 0;         // Of a node's reads, those that it frees.
    // Of a piece: an index into `reads`, and the output that replaces it.
    std::vector<std::pair<size_t, size_t>> replacements;
  };
  using Lane = std::vector<Step>;
  using Phase = std::vector<Lane>;  // Its lanes run side by side.

  static Status RunPiece(const Context& context, const Step& step,
                         std::span<const TpTensor*> inputs,
                         std::span<TensorRef> results, const Run& run);
  Status RunLane(const Context& context, const Lane& lane, Frame& frame,
                 const Run& run) const;
  Status RunPhase(const Context& context, const Phase& phase, Frame& frame,
                  const Run& run) const;
  Status RunPhases(const Context& context, const Run& run) const;
  Status RunOnlyPiece(const Context& context, const Run& run) const;

  Graph graph_;  // Pieces point into it, so it is destroyed after them.
  Tensors constants_;
  std::vector<std::pair<Tensor*, uint32_t>> versions_;
  std::vector<Phase> phases_;
  std::vector<Register> outputs_;
  // Set if one piece makes all the outputs, in order. It needs no frame.
  const Step* only_piece_ = nullptr;
  size_t num_registers_ = 0;
  bool calls_host_ = false;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_PROGRAM_PLAN_H_
