#include "core/program/shape_check.h"

#include "core/execute/transfer.h"
#include "core/program/trace.h"

namespace tensorplug {

// A component gets null for an argument whose shape the piece knows.
Status ShapeCheck::Run(const Context& context, Device& device, Args args) {
  if (!device.composite()) return RunOnLeaf(context, device, args);
  std::vector<Tensors> parts(args.size());
  for (size_t i = 0; i < args.size(); ++i) {
    if (args[i] == nullptr || IsKnown(ShapeOf(*piece_.values[i]))) continue;
    TP_ASSIGN_OR_RETURN(parts[i], Unpack(context, *Tensor::From(args[i])));
  }
  std::vector<const TpTensor*> own(args.size());
  for (size_t place = 0; place < device.num_components; ++place) {
    for (size_t i = 0; i < args.size(); ++i) {
      if (!parts[i].empty()) own[i] = parts[i][place].get();
    }
    Device& component = device.component(place);
    const Status status = Run(context, component, own);
    if (status.ok()) continue;
    return Prefixed(fmt::format("component {} ({})",
                                device.first_component + place, component.name),
                    status);
  }
  return OkStatus();
}

Status ShapeCheck::RunOnLeaf(const Context& context, Device& device,
                             Args args) {
  CacheKey key;
  for (const TpTensor* arg : args) {
    if (arg != nullptr) key.Add(ShapeOf(*arg));
  }
  const auto trace_again = [&]() -> StatusOr<std::shared_ptr<bool>> {
    TP_ASSIGN_OR_RETURN(const Graph graph, ReadGraph(piece_, device));
    Trace trace;
    Tensors inputs;
    for (size_t i = 0; i < args.size(); ++i) {
      inputs.push_back(trace.AddInput(
          args[i] != nullptr ? Type::Of(*args[i]) : graph.input_type(i)));
    }
    TP_RETURN_IF_ERROR(trace.Retrace(context, graph, inputs).status());
    return nullptr;
  };
  return passed_.Get<bool>(key, trace_again).status();
}

}  // namespace tensorplug
