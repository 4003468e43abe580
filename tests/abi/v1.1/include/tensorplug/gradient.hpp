// The C++ layer for gradients.
//
//   tp::Tape tape;
//   tape.Watch(x);
//   tp::Tensor y = tape.Record([&] { return x * x; });
//   tp::Tensor dx = tape.Gradient({y}, {x})[0];

#ifndef TENSORPLUG_GRADIENT_HPP_
#define TENSORPLUG_GRADIENT_HPP_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tensorplug/jit.hpp"

namespace tp {

// Tapes nest: one that is recording sees the ops of another's derivatives. A
// tape is used by one thread at a time.
class Tape {
 public:
  explicit Tape(uint32_t flags = TP_TAPE_WATCH_VARIABLES) {
    TpRecorder* tape = nullptr;
    Check(api->tape_new(flags, &tape));
    tape_.reset(tape);
  }

  // `tangent` is for TP_TAPE_FORWARD.
  void Watch(const Tensor& tensor, const Tensor& tangent = {},
             const TpContext* context = current_context) {
    Check(api->tape_watch(context, get(), tensor.get(), tangent.get()));
  }

  // Calls `body`, with the tape in current_context, and returns its result.
  template <typename Function>
  auto Record(Function&& body, const TpContext* context = current_context) {
    TpContext child{};
    child.struct_size = sizeof child;
    child.parent = context;
    child.recorder = get();
    const ContextScope scope(&child);
    return std::forward<Function>(body)();
  }

  // The gradient of the targets' sum for each source and then each variable;
  // empty where no target depends on it. `seeds` weigh the targets' elements.
  Tensors Gradient(const Tensors& targets, const Tensors& sources,
                   const std::vector<TpVariable*>& variables = {},
                   const Tensors& seeds = {},
                   const TpContext* context = current_context) {
    if (!seeds.empty() && seeds.size() != targets.size()) {
      throw Error(TP_INVALID_ARGUMENT,
                  "gradient: needs one seed for each target, or none");
    }
    Tensors results(sources.size() + variables.size());
    const TpGradient request = {
        .struct_size = sizeof request,
        .targets = Lend(targets),
        .seeds = seeds.empty() ? nullptr : Lend(seeds).data,
        .sources = Lend(sources),
        .variables = variables.data(),
        .num_variables = variables.size(),
        .results = Out(results)};
    Check(api->tape_gradient(context, get(), &request));
    return results;
  }

  // In forward mode. Empty if the tensor depends on nothing watched.
  Tensor Tangent(const Tensor& tensor,
                 const TpContext* context = current_context) {
    Tensor result;
    Check(api->tape_tangent(context, get(), tensor.get(), result.out()));
    return result;
  }

  TpRecorder* get() const { return tape_.get(); }

 private:
  std::unique_ptr<TpRecorder, void (*)(TpRecorder*)> tape_{nullptr,
                                                           api->recorder_free};
};

// Gives `outputs` again, with `backward` as their derivative. It gets a
// cotangent for each, then `inputs`, then the results, and returns a cotangent,
// or an empty handle, for each input.
inline Tensors WithDerivative(Body backward, const Tensors& inputs,
                              const Tensors& outputs,
                              const TpContext* context = current_context) {
  Tensors results(outputs.size());
  Check(api->with_derivative(context, ToCallback(std::move(backward)),
                             Lend(inputs), Lend(outputs), Out(results)));
  return results;
}

}  // namespace tp

#endif  // TENSORPLUG_GRADIENT_HPP_
