#pragma once

#include "core/autodiff/reverse.h"
#include "core/program/function.h"
#include "core/program/trace.h"

namespace tensorplug {

// The derivative of a program with respect to some of its inputs, as compiled
// programs: a forward one, which also gives the values that derivatives read,
// and a backward one for each set of cotangents and wanted inputs that occurs.
//
// It replays the program under a trace and a tape of its own, and keeps both.
// Asking that tape for gradients adds their nodes to the same graph, and each
// program is a subgraph of that. Any thread may use it.
class ProgramDerivative {
 public:
  // `tracked` lists the inputs. Fails if the derivative cannot be traced, as
  // when an op has none.
  Status Build(const Context& context, const Program& program,
               std::span<const size_t> tracked);

  // Gives the program's outputs, and stores what PullBack needs in `saved`.
  StatusOr<Tensors> Run(const Context& context, Args inputs, Tensors& saved);
  StatusOr<Tensors> PullBack(const Context& context,
                             std::span<const TensorRef> saved,
                             const BackwardRequest& request);

  // Whether a result depends on a tracked input.
  bool Tracks(size_t result) const { return bool{targets_[result]}; }
  // Whether anything in it differs between the components of a device.
  bool differs() const { return differs_; }

 private:
  // For how many sets of cotangents and wanted inputs the programs are kept.
  static constexpr size_t kMaxBackward = 16;

  struct BackwardProgram {
    std::optional<Function> function;
    std::vector<size_t>
        args;  // Indices into the saved values, then the cotangents.
    std::vector<bool> nonzero;  // By wanted input. The others have no output.
  };
  using Made = StatusOr<std::shared_ptr<BackwardProgram>>;

  Made BackwardFor(const Context& context, const BackwardRequest& request);
  Made TraceBackward(const Context& context, const BackwardRequest& request);

  std::mutex mutex_;  // For the trace and the tape.
  Trace trace_;
  ReverseTape tape_{TP_TAPE_PERSISTENT};
  Tensors inputs_;   // Their stand-ins.
  Tensors targets_;  // Likewise of the results, or null where not tracked.
  ValueId first_backward_ = 0;  // The values before it are the forward ones.
  size_t num_args_ = 0;
  size_t num_outputs_ = 0;
  bool differs_ = false;
  std::unordered_map<ValueId, size_t> saved_;  // Numbers the saved values.
  // For each of those, its index in the inputs, then the outputs, of
  // `forward_`.
  std::vector<size_t> places_;
  std::optional<Function> forward_;
  SignatureCache backward_{kMaxBackward};
};

}  // namespace tensorplug
