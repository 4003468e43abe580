// The C functions for a device that splits tensors over its components.

#include <algorithm>

#include "core/abi/guard.h"
#include "core/base/growable.h"
#include "core/execute/executable.h"
#include "core/ops/axes.h"
#include "core/ops/decompositions/table.h"
#include "core/program/trace.h"
#include "core/record/recorders.h"

namespace tensorplug {
namespace {

// Binds a copy of `request`, whose inputs are what `stand_in` makes of their
// types, and passes it to `use`.
template <typename StandIn, typename Use>
Status WithBoundCall(const TpCall* request, StandIn stand_in, Use use) {
  TP_REQUIRE(request);
  const TpCall given = KnownFields(request);
  TP_REQUIRE(given.op);
  TP_REQUIRE(given.device);
  if (given.num_inputs > 0) TP_REQUIRE(given.inputs);
  if (given.num_attrs > 0) TP_REQUIRE(given.attrs);
  Call call(Op::From(given.op), Device::From(given.device), {},
            {given.attrs, given.num_attrs});
  for (const TpTensor* input : std::span(given.inputs, given.num_inputs)) {
    TensorRef& held = call.converted.emplace_back();
    if (input != nullptr) {
      TP_ASSIGN_OR_RETURN(const Type type,
                          Type::From({.device = given.device,
                                      .dtype = input->dtype,
                                      .shape = tp::TypeOf(*input).shape}));
      held = stand_in(type);
    }
    call.inputs.push_back(held.get());
  }
  TP_RETURN_IF_ERROR(About(given.op->name, given.device, call.Bind()));
  return use(call);
}

Status OpAxes(const TpCall* request, TpAxis* found, size_t count) {
  if (count > 0) TP_REQUIRE(found);
  const auto slot = [](const Type& type) { return type.Slot(); };
  return WithBoundCall(request, slot, [&](const Call& call) {
    const OpDef& def = call.op->def;
    Axes axes(call);
    if (axes.all().size() != count) {
      return Invalid("op_axes: the call has {} axes, not {}", axes.all().size(),
                     count);
    }
    if (def.axes != nullptr) {
      def.axes(axes);
    } else if ((call.op->traits & TP_TRAIT_ELEMENTWISE) != 0) {
      AlignedAxes(axes);
    }
    std::ranges::copy(axes.all(), found);
    return OkStatus();
  });
}

Status OpDecompose(const TpContext* given, const TpCall* request,
                   TpError* (*visit)(void*, const TpProgram*), void* state) {
  TP_REQUIRE(visit);
  Trace trace;
  const auto argument = [&](const Type& type) { return trace.AddInput(type); };
  return WithBoundCall(request, argument, [&](Call& call) -> Status {
    const Context context(given);
    const auto ways = DecompositionsOf(context, call);
    if (ways.empty() || ways[0].is_alternative) return OkStatus();
    const Status status =
        DecomposeBy(ways[0], ContextWith(context, trace).get(), call, Dispatch);
    if (!status.ok()) return UnlessDeclined(status);
    TP_ASSIGN_OR_RETURN(Program parts, trace.Finish(call.TakeResults()));
    const auto stays = [&](const Node& node) {
      return node.device == call.device && !node.op->def.internal;
    };
    if (parts.graph.num_constants > 0 ||
        !std::ranges::all_of(parts.graph.nodes, stays)) {
      return OkStatus();
    }
    const Executable exposed(*call.device, std::move(parts.graph));
    return ToStatus(visit(state, &exposed.program()));
  });
}

}  // namespace

void AddSplittingFunctions(TpRuntime& table) {
  table.op_axes = Guarded<OpAxes>;
  table.op_decompose = Guarded<OpDecompose>;
}

}  // namespace tensorplug
