// Fuzzes function_of with programs that are sound but for a few fields, and
// runs those that it takes.

#include <deque>
#include <string>
#include <vector>

#include "tests/fuzz/arguments.h"

namespace tp::fuzz {
namespace {

class Piece {
 public:
  Piece(Choices& in, Arguments& any) : in_(in), any_(any) {}

  void AddValue(DLDataType dtype, TpInts shape,
                const TpTensor* constant = nullptr) {
    TpValue& value =
        values_.emplace_back(TpValue{sizeof value, dtype, shape, constant});
    if (in_.OneIn(32)) value.dtype = any_.Dtype();
    if (in_.OneIn(32)) value.shape = any_.Shape();
    value_list_.push_back(in_.OneIn(255) ? nullptr : &value);
  }

  void AddLiteral() {
    static constexpr uint8_t kElement[32] = {1};
    AddValue(any_.Dtype(), {});
    values_.back().literal = kElement;
  }

  // Its results are said to be like `like`, which few ops would make them.
  void AddNode(const TpOp& op, const TpTensor& like) {
    std::vector<int32_t>& inputs = inputs_.emplace_back();
    for (const TpParam* param : std::span(op.params, op.num_params)) {
      if (param->kind < TP_OPERAND) continue;
      const bool absent =
          (param->flags & TP_PARAM_OPTIONAL) != 0 && in_.OneIn(2);
      inputs.push_back(Index(absent ? TP_NO_VALUE : in_.Below(values_.size())));
    }
    const auto& attrs = attrs_.emplace_back(any_.Attrs(op, any_.AnySample(op)));
    const int32_t first = Index(values_.size());
    node_list_.push_back(&nodes_.emplace_back(
        TpNode{sizeof(TpNode), in_.OneIn(255) ? nullptr : &op, inputs.data(),
               inputs.size(), attrs.data(), attrs.size(), first,
               in_.OneIn(64) ? nullptr : op.name}));
    for (size_t i = 0; i < op.num_results; ++i) {
      AddValue(like.dtype, TypeOf(like).shape);
    }
  }

  void AddResult(size_t num_args) {
    results_.push_back(Index(values_.size() - 1));
    replaces_.push_back(
        Index(in_.OneIn(3) ? in_.Below(num_args) : TP_NO_VALUE));
  }

  TpProgram Program(size_t num_args) {
    return {.struct_size = sizeof(TpProgram),
            .values = value_list_.data(),
            .num_values = values_.size(),
            .num_args = static_cast<size_t>(Index(num_args)),
            .nodes = in_.OneIn(255) ? nullptr : node_list_.data(),
            .num_nodes = nodes_.size(),
            .results = results_.data(),
            .num_results = results_.size(),
            .replaces = in_.OneIn(255) ? nullptr : replaces_.data()};
  }

 private:
  int32_t Index(size_t right) {
    return static_cast<int32_t>(in_.OneIn(48) ? in_.Int() : right);
  }

  Choices& in_;
  Arguments& any_;
  std::deque<TpValue> values_;
  std::deque<TpNode> nodes_;
  std::deque<std::vector<int32_t>> inputs_;
  std::deque<std::vector<TpAttr>> attrs_;
  std::vector<const TpValue*> value_list_;
  std::vector<const TpNode*> node_list_;
  std::vector<int32_t> results_;
  std::vector<int32_t> replaces_;
};

}  // namespace

void Fuzz(Choices& in) {
  const TpContext context = {.struct_size = sizeof context, .threads = 1};
  Arguments any(in);
  TpDevice* device = any.AnyDevice();
  const DLDataType dtype = any.Dtype();
  const TpInts shape = any.Shape();
  Piece piece(in, any);
  Tensors args(1 + in.Below(3));
  for (Tensor& arg : args) {
    arg = any.NewTensor(device, dtype, in.OneIn(4) ? any.Shape() : shape);
    if (!arg) return;
    piece.AddValue(dtype, TypeOf(*arg.get()).shape,
                   in.OneIn(4) ? arg.get() : nullptr);
  }
  if (in.OneIn(3)) piece.AddLiteral();
  for (size_t n = 1 + in.Below(4); n-- > 0;) {
    piece.AddNode(*any.AnyOp(), *args[0].get());
    if (n == 0 || in.OneIn(3)) piece.AddResult(args.size());
  }

  const TpProgram program = piece.Program(args.size());
  TpFunction* function = nullptr;
  if (!Worked(api->function_of(&program, device, &function))) return;
  std::string text;
  Worked(api->function_text(&context, function,
                            static_cast<TpStage>(in.Below(4)), TP_FORMAT_TEXT,
                            SinkTo(text)));
  Tensors results(program.num_results);
  Worked(api->function_call(&context, function, Lend(args), Out(results),
                            results.size()));
  api->function_free(function);
}

}  // namespace tp::fuzz
