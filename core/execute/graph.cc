#include "core/execute/graph.h"

#include <algorithm>
#include <unordered_map>

namespace tensorplug {

ValueId Graph::Add(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

Node& Graph::Add(const Call& call, ValueIds reads, Origin origin) {
  const auto first = static_cast<ValueId>(values.size());
  for (const Type& type : call.results) Add({Value::kComputed, type});
  return nodes.emplace_back(
      Node{call.op, call.device, std::move(reads), Attrs(call.attrs), first,
           static_cast<int32_t>(call.results.size()),
           Ref<Callback>(call.callback), std::move(origin)});
}

Graph Subgraph(const Graph& graph, const Nodes& nodes,
               std::vector<ValueId>& inputs, std::span<const ValueId> outputs) {
  // From the values of `graph` to the new ones, which are filled in below.
  std::unordered_map<ValueId, ValueId> renamed = {{TP_NO_VALUE, TP_NO_VALUE}};
  for (const ValueId input : inputs) renamed[input];
  const auto read = [&](ValueId id) {
    if (renamed.contains(id) || graph.values[id].kind == Value::kLiteral) {
      return;
    }
    renamed[id];
    inputs.push_back(id);
  };
  for (const Node* node : nodes) {
    std::ranges::for_each(node->inputs, read);
    for (int32_t i = 0; i < node->num_results; ++i) renamed[node->result + i];
  }
  std::ranges::for_each(outputs, read);

  Graph part = {.devices = graph.devices};
  part.num_constants = std::ranges::stable_partition(inputs, [&](ValueId id) {
                         return !graph.values[id].constant;
                       }).size();
  const auto copy = [&](ValueId id) {
    return renamed[id] = part.Add(graph.values[id]);
  };
  const auto rename = [&](ValueId id) {
    return renamed.contains(id) ? renamed[id] : copy(id);
  };
  for (const ValueId input : inputs) {
    part.inputs.push_back(copy(input));
    part.values.back().kind = Value::kInput;
  }
  for (const Node* node : nodes) {
    Node& added = part.nodes.emplace_back(*node);
    for (ValueId& input : added.inputs) input = rename(input);
    added.result = static_cast<ValueId>(part.values.size());
    for (int32_t i = 0; i < node->num_results; ++i) copy(node->result + i);
  }
  for (const ValueId output : outputs) part.outputs.push_back(rename(output));
  part.replaces.assign(outputs.size(), TP_NO_VALUE);
  return part;
}

Device* SpanningDevice(const Graph& graph) {
  for (const Ref<Device>& device : graph.devices) {
    if (device && device->holder().spans_processes()) return device.get();
  }
  return nullptr;
}

}  // namespace tensorplug
