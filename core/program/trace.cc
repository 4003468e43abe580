#include "core/program/trace.h"

#include <algorithm>

#include "core/execute/dry_run.h"
#include "core/execute/executable.h"
#include "core/execute/execute.h"
#include "core/execute/indirect.h"
#include "core/execute/kernel.h"
#include "core/record/dispatch.h"
#include "core/record/recorders.h"

namespace tensorplug {
namespace {

Status Ended() { return Fail(TP_FAILED_PRECONDITION, "the trace has ended"); }

// The result of a view op, with the strides and the storage that it would have
// eagerly, so that a write through it reaches the same tensors.
StatusOr<TensorRef> TracedView(const Call& call) {
  if (call.op->def.view == nullptr || !call.input(0).has_views() ||
      call.inputs[0]->device != call.device) {
    return Declined();
  }
  if (!IsKnown(call.input(0).dims())) {
    TensorRef view = call.results[0].Slot(TP_TENSOR_TRACED);
    LinkToInput(call, *view);
    return view;
  }
  TP_ASSIGN_OR_RETURN(TensorRef view, call.op->def.view(call));
  view->flags |= TP_TENSOR_TRACED;  // Its parent may be a captured tensor.
  return view;
}

// Notes why a node is not compiled, for the IR, and where it will run.
void Explain(const Context& context, const Call& call, const Status& declined,
             Node& node) {
  const auto known = [](const TpTensor* input) {
    return input == nullptr || IsKnown(ShapeOf(*input));
  };
  node.falls_back = !call.device->is_host() && !call.device->composite() &&
                    !(std::ranges::all_of(call.inputs, known) &&
                      StaysOnDevice(context, call));
  const std::string why(declined.message());
  node.reason = (node.falls_back ? "runs on the host: " : "") +
                (why.empty() ? "the device does not compile it" : why);
}

}  // namespace

Origin Trace::Locate(const Op& op) {
  const char* where = locator_.locate != nullptr && !finished_
                          ? locator_.locate(locator_.state)
                          : nullptr;
  const std::string text =
      where != nullptr ? fmt::format("{} at {}", op.name, where) : op.name;
  Origin& known = origins_[text];
  if (known == nullptr) known = std::make_shared<std::string>(text);
  return known;
}

void Trace::KeepOpen(Device* device) {
  if (std::ranges::count(graph_.devices, device, &Ref<Device>::get) == 0) {
    graph_.devices.emplace_back(device);
  }
}

ValueId Trace::AddValue(Value value) {
  KeepOpen(value.type.device);
  const ValueId id = graph_.Add(std::move(value));
  if (graph_.values[id].constant) constants_.push_back(id);
  return id;
}

TensorRef Trace::StandIn(ValueId id, uint32_t flags) {
  TensorRef tensor = graph_.values[id].type.Slot(TP_TENSOR_TRACED | flags);
  by_id_[tensor->id()] = id;
  return tensor;
}

StatusOr<ValueId> Trace::ValueOf(const Tensor& tensor) {
  if (const auto found = by_id_.find(tensor.id()); found != by_id_.end()) {
    return found->second;
  }
  TP_RETURN_IF_ERROR(CheckNotTraced(tensor));
  return by_id_[tensor.id()] = AddValue({Value::kInput, Type::Of(tensor),
                                         TensorRef(Tensor::From(&tensor))});
}

StatusOr<std::vector<ValueId>> Trace::ValuesOf(
    std::span<const TensorRef> tensors) {
  std::vector<ValueId> ids;
  for (const TensorRef& tensor : tensors) {
    TP_ASSIGN_OR_RETURN(ids.emplace_back(), ValueOf(*tensor));
  }
  return ids;
}

TensorRef Trace::AddInput(const Type& type, TensorRef constant) {
  if (type.device == nullptr) return constant;  // A host scalar stays one.
  const ValueId id = AddValue({Value::kInput, type, constant});
  if (!constant) graph_.inputs.push_back(id);
  return StandIn(id);
}

Tensors Trace::AddInputsOf(const Graph& graph) {
  Tensors inputs;
  for (const ValueId id : graph.inputs) {
    inputs.push_back(
        AddInput(graph.values[id].type, graph.values[id].constant));
  }
  return inputs;
}

StatusOr<Graph> Trace::Retrace(const Context& context, const Graph& graph,
                               const Tensors& inputs) {
  TP_ASSIGN_OR_RETURN(
      const Tensors outputs,
      Replay(ContextWith(context, *this).get(), graph, Borrow(inputs)));
  TP_ASSIGN_OR_RETURN(Program program, Finish(outputs));
  program.graph.replaces = graph.replaces;
  return std::move(program.graph);
}

void Trace::AddOwn(Tensor& tensor) {
  // The program keeps a view, since a write will mark the tensor as traced.
  by_id_[tensor.id()] = AddValue({.kind = Value::kInput,
                                  .type = Type::Of(tensor),
                                  .constant = tensor.View(tensor.dims()),
                                  .own = true});
}

TensorRef Trace::AddLiteral(Device& device, const Element& element) {
  return StandIn(
      AddValue({Value::kLiteral, {&device, element.dtype}, {}, element}));
}

Status Trace::AddNode(Call& call) {
  if (finished_) return Ended();
  if (graph_.values.size() + call.results.size() > kMaxValues) {
    return Fail(TP_RESOURCE_EXHAUSTED,
                "the program has grown past the limit of {} values",
                kMaxValues);
  }
  // Whether a reshape copies makes no difference to a pure program.
  if (Is<"reshape">(call)) call.attrs[1] = Attr();
  ValueIds inputs(call.inputs.size(), TP_NO_VALUE);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    TP_ASSIGN_OR_RETURN(inputs[i], ValueOf(call.input(i)));
  }
  for (const Result& result : call.results) KeepOpen(result.device);
  ValueId id = graph_.Add(call, std::move(inputs), origin).result;
  for (Result& result : call.results) {
    result.tensor =
        StandIn(id++, call.op->def.copy_on_write ? TP_TENSOR_COPY_ON_WRITE : 0);
  }
  return OkStatus();
}

bool Trace::AddDecomposed(const Context& context, Call& call) {
  // On a strided device `update` decomposes into a write, which is traced as
  // `update` again.
  if ((Is<"update">(call) && call.device->strided()) ||
      !call.device->compiles() || !CanHoldInputs(call)) {
    return false;
  }
  const auto compiles_all = [&](const Decomposition& way) {
    const auto before = std::ssize(graph_.nodes);
    const bool decomposed = DecomposeBy(way, context, call, Dispatch).ok();
    const auto parts = graph_.nodes.begin() + before;
    if (decomposed &&
        std::ranges::all_of(parts, graph_.nodes.end(), &Node::compiled)) {
      return true;
    }
    graph_.nodes.erase(parts, graph_.nodes.end());
    return false;
  };
  const OpDef& def = call.op->def;
  if (call.op->decomposes() &&
      compiles_all({def.decompose, def.decompose_all})) {
    return true;
  }
  // The other decompositions are longer, and would lose to a kernel.
  const StatusOr<Kernel> kernel = KernelFor(call);
  if (!kernel.ok() || kernel->run != nullptr) return false;
  const StatusOr<Choice> choice = ChooseDecomposition(context, call);
  if (!choice.ok() || (choice->way.decompose == def.decompose &&
                       choice->way.decompose_all == def.decompose_all)) {
    return false;
  }
  return compiles_all(choice->way);
}

Status Trace::AddCall(const Context& context, Call& call) {
  const bool lowers = lowers_ && !call.op->def.internal;
  const Status supported = lowers ? Supports(call) : OkStatus();
  TP_RETURN_IF_ERROR(UnlessDeclined(supported));
  if (!supported.ok() && AddDecomposed(context, call)) return OkStatus();
  StatusOr<TensorRef> view = TracedView(call);
  TP_RETURN_IF_ERROR(UnlessDeclined(view.status()));

  TP_RETURN_IF_ERROR(AddNode(call));
  Node& node = graph_.nodes.back();
  node.compiled = lowers && supported.ok();
  if (!supported.ok()) Explain(context, call, supported, node);
  if (!view.ok()) return OkStatus();
  by_id_[(*view)->id()] = node.result;
  return call.SetResult(std::move(view));
}

Trace::VariableUse& Trace::UseOf(Variable& variable) {
  if (!use_indices_.contains(&variable)) {
    uses_.push_back({Ref<Variable>(&variable)});
    use_indices_[&variable] = uses_.size() - 1;
  }
  return uses_[use_indices_[&variable]];
}

TensorRef Trace::Read(Variable& variable) {
  VariableUse& use = UseOf(variable);
  rereads_ |= use.written != TP_NO_VALUE && IsDifferentiable(variable.dtype);
  if (use.written == TP_NO_VALUE && use.read == TP_NO_VALUE) {
    use.read = AddValue({Value::kInput, variable.type()});
  }
  return StandIn(use.written != TP_NO_VALUE ? use.written : use.read,
                 TP_TENSOR_COPY_ON_WRITE);
}

Status Trace::Write(Variable& variable, const Tensor& value) {
  if (finished_) return Ended();
  TP_ASSIGN_OR_RETURN(const ValueId id, ValueOf(value));
  UseOf(variable).written = id;
  return OkStatus();
}

Status Trace::CheckOwns(const Tensor& tensor) {
  TP_ASSIGN_OR_RETURN(const ValueId id, ValueOf(tensor));
  const Value& value = graph_.values[id];
  if (value.own || value.kind != Value::kInput) return OkStatus();
  return Fail(TP_FAILED_PRECONDITION,
              "a traced function cannot write to {}; write to a copy, or use "
              "a variable",
              value.constant ? "a captured tensor" : "its argument");
}

StatusOr<Program> Trace::Finish(std::span<const TensorRef> results) {
  if (finished_) return Ended();
  TP_ASSIGN_OR_RETURN(std::vector<ValueId> outputs, ValuesOf(results));
  finished_ = true;
  by_id_.clear();
  use_indices_.clear();
  Program program = {.graph = std::exchange(graph_, {}), .rereads = rereads_};
  Graph& graph = program.graph;
  graph.outputs = std::move(outputs);
  graph.replaces.assign(results.size(), TP_NO_VALUE);
  for (const VariableUse& use : std::exchange(uses_, {})) {
    int32_t input = TP_NO_VALUE;
    if (use.read != TP_NO_VALUE) {
      input = static_cast<int32_t>(graph.inputs.size());
      graph.inputs.push_back(use.read);
      program.reads.push_back(use.variable);
    }
    if (use.written != TP_NO_VALUE) {
      graph.outputs.push_back(use.written);
      program.writes.push_back(use.variable);
      graph.replaces.push_back(input);
    }
  }
  graph.inputs.insert(graph.inputs.end(), constants_.begin(), constants_.end());
  graph.num_constants = constants_.size();
  return program;
}

}  // namespace tensorplug
