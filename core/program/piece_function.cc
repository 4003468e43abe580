#include "core/program/piece_function.h"

#include <algorithm>

#include "core/program/trace.h"

namespace tensorplug {

bool PieceFunction::Accepts(Args args) const {
  const auto fits = [&](const TpTensor* arg, ValueId input) {
    const Type& type = piece_.values[input].type;
    return arg != nullptr && arg->device == type.device.get() &&
           arg->dtype == type.dtype &&
           std::ranges::equal(ShapeOf(*arg), type.shape, Compatible);
  };
  return std::ranges::equal(args, piece_.inputs, fits);
}

// With no arguments, it goes by the piece's own types.
StatusOr<std::shared_ptr<Function>> PieceFunction::Specialize(
    const Context& context, Args args) const {
  Trace trace;
  Tensors inputs;
  for (size_t i = 0; i < piece_.inputs.size(); ++i) {
    inputs.push_back(trace.AddArgument(args.empty() ? piece_.values[i].type
                                                    : Type::Of(*args[i])));
    if (!args.empty() && piece_.constant[i]) {
      inputs.back() = TensorRef(Tensor::From(args[i]));
    }
  }
  const ContextWith within(context, trace);
  TP_ASSIGN_OR_RETURN(const Tensors outputs,
                      Replay(within.get(), piece_, inputs));
  TP_ASSIGN_OR_RETURN(Graph graph, trace.Finish(outputs));
  graph.replaces = piece_.replaces;
  return std::make_shared<Function>(std::move(graph));
}

StatusOr<std::shared_ptr<Function>> PieceFunction::FunctionFor(
    const Context& context, Args args) {
  absl::InlinedVector<int64_t, 64> words;
  for (size_t i = 0; i < args.size(); ++i) {
    const Tensor& arg = *Tensor::From(args[i]);
    words.push_back(piece_.constant[i] ? static_cast<int64_t>(arg.id())
                                       : arg.varies);
    words.insert(words.end(), arg.shape, arg.shape + arg.rank);
  }
  const std::string_view key(reinterpret_cast<const char*>(words.data()),
                             words.size() * sizeof(int64_t));
  const std::lock_guard lock(mutex_);
  if (const auto* found = functions_.Find(key)) return last_ = *found;
  TP_ASSIGN_OR_RETURN(last_, Specialize(context, args));
  functions_.Insert(std::string(key), last_);
  return last_;
}

Status PieceFunction::Call(const Context& context, Args args,
                           std::span<TpTensor*> results) {
  if (!Accepts(args)) {
    return Invalid(
        "the arguments do not have the number, device, dtypes and shapes that "
        "the piece takes");
  }
  TP_ASSIGN_OR_RETURN(const auto function, FunctionFor(context, args));
  return function->Call(context, args, results);
}

StatusOr<std::string> PieceFunction::Text(const Context& context, TpStage stage,
                                          TpFormat format) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Function> function = last_;
  lock.unlock();
  if (function == nullptr) {
    TP_ASSIGN_OR_RETURN(function, Specialize(context, {}));
  }
  return function->Text(context, stage, format);
}

}  // namespace tensorplug
