// Running a graph node by node.

#include "core/program/trace.h"
#include "core/record/dispatch.h"
#include "core/record/recorders.h"

namespace tensorplug {

Status ApplyNode(const Context& context, const Node& node, Args inputs,
                 std::span<TensorRef> results, uint64_t donated) {
  Call call(*node.op, node.device, inputs, node.attrs.get());
  call.donated = donated;
  call.callback = node.callback.get();
  TP_RETURN_IF_ERROR(Prefixed(*node.origin, Dispatch(context, call)));
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = std::move(call.results[i].tensor);
  }
  return OkStatus();
}

StatusOr<Tensors> Replay(const Context& context, const Graph& graph,
                         Args inputs) {
  Tensors tensors(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    tensors[graph.inputs[i]] = TensorRef(Tensor::From(inputs[i]));
  }
  const auto gather = [&](std::span<const ValueId> ids) -> StatusOr<Tensors> {
    Tensors gathered(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] == TP_NO_VALUE) continue;
      gathered[i] = tensors[ids[i]];
      if (const Value& value = graph.values[ids[i]];
          value.kind == Value::kLiteral) {
        TP_ASSIGN_OR_RETURN(
            gathered[i],
            RecordElement(context, *value.type.device, value.literal));
      }
    }
    return gathered;
  };
  std::vector<int32_t> uses(tensors.size());
  for (const ValueId output : graph.outputs) ++uses[output];
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != TP_NO_VALUE) ++uses[input];
    }
  }
  Tracer* tracer = Recorders(context).tracer();
  for (const Node& node : graph.nodes) {
    TP_ASSIGN_OR_RETURN(const Tensors operands, gather(node.inputs));
    // After its last use, only `operands` holds a computed value.
    uint64_t donated = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == TP_NO_VALUE || --uses[input] != 0) continue;
      tensors[input] = {};
      if (i < 64 && graph.values[input].kind == Value::kComputed) {
        donated |= uint64_t{1} << i;
      }
    }
    const OriginScope origin(tracer, *node.op, node.origin);
    TP_RETURN_IF_ERROR(ApplyNode(
        context, node, Borrow(operands),
        std::span(tensors).subspan(node.result, node.num_results), donated));
  }
  return gather(graph.outputs);
}

}  // namespace tensorplug
