// A piece that a plugin kept, to run on another device.

#include <algorithm>

#include "core/base/growable.h"
#include "core/program/function.h"
#include "core/program/trace.h"

namespace tensorplug {
namespace {

// The piece may have unknown dimensions, so it is traced again for each set of
// shapes, and of tensors that it has as constants.
class PieceFunction final : public TpFunction {
 public:
  PieceFunction(Graph piece, std::vector<bool> constant)
      : piece_(std::move(piece)), constant_(std::move(constant)) {}

  bool Accepts(Args args) const override {
    const auto fits = [&](const TpTensor* arg, ValueId input) {
      const Type& type = piece_.values[input].type;
      return arg != nullptr && arg->device == type.device &&
             arg->dtype == type.dtype &&
             std::ranges::equal(ShapeOf(*arg), type.shape, Compatible);
    };
    return std::ranges::equal(args, piece_.inputs, fits);
  }

  Status Call(const Context& context, Args args,
              std::span<TpTensor*> results) override {
    if (!Accepts(args)) {
      return Invalid(
          "the arguments do not have the number, device, dtypes and shapes "
          "that the piece takes");
    }
    CacheKey key;
    for (size_t i = 0; i < args.size(); ++i) {
      if (constant_[i]) {
        key.Add(static_cast<int64_t>(Tensor::From(args[i])->id()));
      } else {
        key.AddTypeOf(*args[i]);
      }
    }
    TP_ASSIGN_OR_RETURN(const auto function, functions_.Get<Function>(key, [&] {
      return Specialize(context, args);
    }));
    return function->Call(context, args, results);
  }

  StatusOr<std::string> Text(const Context& context, TpStage stage,
                             TpFormat format) override {
    std::shared_ptr<Function> function = functions_.Newest<Function>();
    if (function == nullptr) {
      TP_ASSIGN_OR_RETURN(function, Specialize(context, {}));
    }
    return function->Text(context, stage, format);
  }

 private:
  static constexpr size_t kMaxSignatures = 32;

  // With no arguments, it goes by the piece's own types.
  StatusOr<std::shared_ptr<Function>> Specialize(const Context& context,
                                                 Args args) const {
    Trace trace;
    Tensors inputs;
    for (size_t i = 0; i < piece_.inputs.size(); ++i) {
      const Type type =
          args.empty() ? piece_.values[i].type : Type::Of(*args[i]);
      inputs.push_back(trace.AddInput(type));
      if (args.empty() || !constant_[i]) continue;
      // The function still takes this argument, but uses the constant.
      inputs.back() = trace.AddInput(type, TensorRef(Tensor::From(args[i])));
    }
    TP_ASSIGN_OR_RETURN(Graph graph, trace.Retrace(context, piece_, inputs));
    return std::make_shared<Function>(Program{std::move(graph)});
  }

  const Graph piece_;
  const std::vector<bool> constant_;  // By argument.
  SignatureCache functions_{kMaxSignatures};
};

}  // namespace

StatusOr<Ref<TpFunction>> FunctionOfPiece(const TpProgram& piece,
                                          Device& device) {
  TP_ASSIGN_OR_RETURN(Graph graph, ReadGraph(piece, device));
  std::vector<bool> constant(graph.inputs.size());
  for (size_t i = 0; i < constant.size(); ++i) {
    constant[i] = KnownField(*piece.values[i], &TpValue::constant) != nullptr;
  }
  return Ref<TpFunction>::Adopt(
      new PieceFunction(std::move(graph), std::move(constant)));
}

}  // namespace tensorplug
