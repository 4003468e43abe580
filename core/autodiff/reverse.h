#pragma once

#include "core/autodiff/pullback.h"
#include "core/autodiff/saved_tensor.h"
#include "core/autodiff/tracked_values.h"

namespace tensorplug {

// Reverse mode: a tape that keeps steps, and later runs their derivatives from
// the last to the first. A step is the call of an op or of a whole program. The
// tape holds only the tensors that a derivative reads, and copies one that is
// about to be written to. Derivatives are dispatched like any other op, so the
// recorders outside the tape can trace or differentiate them.
class ReverseTape final : public TrackingTape {
 public:
  struct Request {
    Args targets;
    Args seeds;  // Empty, or one for each target. Null stands for ones.
    Args sources;
    std::span<TpVariable* const> variables;
    // Each part of a tensor on a composite device is a value of its own, so a
    // replicated target counts once for each component.
    bool by_parts = false;
  };

  // `flags` are TP_TAPE_*.
  explicit ReverseTape(uint32_t flags) : flags_(flags) {}

  Status Watch(const Context& context, Tensor& tensor);
  // A gradient, or null, for each source and then for each variable. They may
  // share memory with each other and with the seeds. At a level where a source
  // and the targets are replicated, each component gets the whole gradient, and
  // elsewhere that of its own part.
  StatusOr<Tensors> Gradient(const Context& context, const Request& request);

  Status Record(const Context& outer, const Call& call) override;
  bool WatchesVariables() const override {
    return (flags_ & TP_TAPE_WATCH_VARIABLES) != 0;
  }
  void RecordRead(Variable& variable, Tensor& value) override;
  StatusOr<Tensors> RunAsOneStep(const Context& outer, const Program& program,
                                 SignatureCache& derived, Args inputs) override;

 private:
  struct Step;
  class Pass;

  struct VariableReads {
    Ref<Variable> variable;
    std::vector<uint64_t> ids;
    uint32_t varies = 0;  // The levels on which any of those values varies.
  };

  const uint32_t flags_;
  bool used_ = false;
  Saver saver_;
  // In order, and linked only by ids, so that nothing recurses.
  std::vector<std::shared_ptr<const Step>> steps_;
  std::unordered_map<const TpVariable*, VariableReads> reads_;
};

}  // namespace tensorplug
