#include "core/program/component_check.h"

#include "core/execute/composite.h"
#include "core/execute/transfer.h"
#include "core/program/passes.h"
#include "core/program/trace.h"

namespace tensorplug {

// A component gets null for an argument whose shape the piece knows.
Status ComponentCheck::Run(const Context& context, Device& device, Args args) {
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

Status ComponentCheck::RunOnLeaf(const Context& context, Device& device,
                                 Args args) {
  const bool forbids = context.fallback == TP_FALLBACK_FORBID;
  CacheKey key;
  key.Add(forbids ? reinterpret_cast<intptr_t>(&device) : 0);
  for (const TpTensor* arg : args) {
    if (arg != nullptr) key.Add(ShapeOf(*arg));
  }
  const auto trace_again = [&]() -> StatusOr<std::shared_ptr<bool>> {
    TP_ASSIGN_OR_RETURN(const Graph graph, ReadGraph(piece_, device));
    Trace trace({}, /*lowers=*/forbids);
    Tensors inputs;
    for (size_t i = 0; i < args.size(); ++i) {
      inputs.push_back(trace.AddInput(
          args[i] != nullptr ? Type::Of(*args[i]) : graph.input_type(i)));
    }
    TP_ASSIGN_OR_RETURN(Graph own, trace.Retrace(context, graph, inputs));
    own = Optimize(std::move(own));
    for (const Node& node : own.nodes) {
      // A view is made only if an op on the device reads it.
      if (!node.falls_back || node.op->def.view != nullptr) continue;
      return Fail(TP_FAILED_PRECONDITION,
                  "{}: no kernel for {}, and falling back to the CPU is "
                  "forbidden",
                  *node.origin, node.op->name);
    }
    return nullptr;
  };
  return passed_.Get<bool>(key, trace_again).status();
}

}  // namespace tensorplug
