#include "core/program/graph.h"

#include "core/dispatch/dispatch.h"
#include "core/program/trace.h"
#include "core/record/record.h"

namespace tensorplug {
namespace {

StatusOr<Tensors> ApplyOp(const Context& context, const Node& node, Args inputs,
                          uint64_t donated) {
  Call call(*node.op);
  call.device = node.device;
  call.inputs.assign(inputs.begin(), inputs.end());
  call.attrs.assign(node.attrs.get().begin(), node.attrs.get().end());
  call.donated = donated;
  TP_ASSIGN_OR_RETURN(TensorRef first, Dispatch(context, call));
  return call.AllResults(std::move(first));
}

}  // namespace

StatusOr<Tensors> ApplyNode(const Context& context, const Node& node,
                            Args inputs, uint64_t donated) {
  const std::optional<Action> action = ActionOf(*node.op);
  StatusOr<Tensors> results = action
                                  ? Act(context, *action, *node.device, inputs,
                                        node.attrs[0].i, node.callback.get())
                                  : ApplyOp(context, node, inputs, donated);
  if (results.ok()) return results;
  return Prefixed(*node.origin, results.status());
}

StatusOr<Tensors> Replay(const Context& context, const Graph& graph,
                         std::span<const TensorRef> inputs) {
  Tensors tensors(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    tensors[graph.inputs[i]] = inputs[i];
  }
  const auto tensor_of = [&](ValueId id) -> StatusOr<TensorRef> {
    if (id == TP_NO_VALUE) return TensorRef();
    const Value& value = graph.values[id];
    if (value.kind == Value::kLiteral) {
      return RecordElement(context, *value.type.device, value.literal);
    }
    return value.kind == Value::kConstant ? value.constant : tensors[id];
  };

  Trace* trace = Recorders(context).trace();
  Tensors held;
  std::vector<const TpTensor*> operands;
  for (const Node& node : graph.nodes) {
    held.clear();
    operands.clear();
    for (const ValueId input : node.inputs) {
      TP_ASSIGN_OR_RETURN(held.emplace_back(), tensor_of(input));
      operands.push_back(held.back().get());
    }
    const Trace::Blaming blaming(trace, node.origin);
    TP_ASSIGN_OR_RETURN(Tensors results, ApplyNode(context, node, operands));
    std::move(results.begin(), results.end(), tensors.begin() + node.result);
  }
  Tensors outputs;
  for (const ValueId output : graph.outputs) {
    TP_ASSIGN_OR_RETURN(outputs.emplace_back(), tensor_of(output));
  }
  return outputs;
}

}  // namespace tensorplug
