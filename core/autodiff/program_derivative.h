#pragma once

#include "core/autodiff/reverse.h"
#include "core/base/word_lock.h"
#include "core/program/function.h"
#include "core/program/trace.h"

namespace tensorplug {

// The derivative of a program with respect to some of its inputs, as compiled
// programs: a forward one, which also gives the values that derivatives read,
// and a backward one for each set of cotangents and wanted inputs that occurs.
//
// It replays the program under a trace and a tape of its own, and keeps both.
// Asking that tape for gradients adds their nodes to a copy of the graph, and
// each program is a subgraph of that. Any thread may use it.
class ProgramDerivative {
 public:
  // `tracked` lists inputs. Fails if the derivative cannot be traced.
  Status Build(const Context& context, const Program& program,
               std::span<const size_t> tracked);

  // Gives the program's outputs, and stores what PullBack needs in `saved`.
  StatusOr<Tensors> Run(const Context& context, Args inputs, Tensors& saved);
  // The wanted indices go on from the inputs to the results, since one result
  // may lead to another.
  StatusOr<Tensors> PullBack(const Context& context,
                             const BackwardRequest& request,
                             std::span<const TensorRef> saved);

  // Whether a result depends on a tracked input.
  bool Tracks(size_t result) const { return bool{targets_[result]}; }
  // Whether anything in it differs between the components of a device.
  bool differs() const { return differs_; }

 private:
  // For how many sets of cotangents and wanted inputs the programs are kept.
  static constexpr size_t kMaxBackward = 256;

  struct BackwardProgram {
    std::unique_ptr<Function> function;
    // Indices into the cotangents followed by the saved values.
    std::vector<size_t> inputs;
    std::vector<bool> nonzero;  // By wanted input. The others have no output.
  };
  using BackwardOr = StatusOr<std::shared_ptr<BackwardProgram>>;

  BackwardOr BackwardFor(const Context& context,
                         const BackwardRequest& request);
  BackwardOr TraceBackward(const Context& context,
                           const BackwardRequest& request);

  WordLock lock_;  // For the tape.
  Trace trace_;
  ReverseTape tape_{TP_TAPE_PERSISTENT};
  Tensors sources_;  // Stand-ins of the program's inputs, then of its results.
  Tensors targets_;  // The latter, or null where not tracked.
  ValueId first_backward_ = 0;  // The values before it are the forward ones.
  size_t num_args_ = 0;
  size_t num_outputs_ = 0;
  bool differs_ = false;
  std::unordered_map<ValueId, size_t> saved_;  // The index of each saved value.
  // Where each saved value is, in the inputs and then the outputs of
  // `forward_`.
  std::vector<size_t> places_;
  std::unique_ptr<Function> forward_;
  SignatureCache backward_{kMaxBackward};
};

}  // namespace tensorplug
