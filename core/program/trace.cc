#include "core/program/trace.h"

#include <algorithm>

#include "core/dispatch/convert.h"
#include "core/dispatch/dispatch.h"
#include "core/dispatch/piece.h"

namespace tensorplug {
namespace {

TensorRef StandIn(const Type& type) {
  return Tensor::Traced(*type.device, type.dtype, type.shape, type.varies);
}

// The result of a view op, with the strides and the storage that it would have
// eagerly, so that a write through it has the same reach.
StatusOr<TensorRef> TracedView(const Call& call) {
  if (call.op->row.view == nullptr || !call.device->strided() ||
      call.inputs[0]->device != call.device || !IsKnown(call.input(0).dims())) {
    return Declined();
  }
  TP_ASSIGN_OR_RETURN(TensorRef view, call.op->row.view(call));
  view->flags |= TP_TENSOR_TRACED;  // Its parent may be a captured tensor.
  return view;
}

std::string Reason(const Context& context, const Call& call,
                   const Status& declined) {
  std::string why(declined.message());
  if (why.empty()) why = "the device does not compile it";
  const auto known = [](const TpTensor* input) {
    return input == nullptr || IsKnown(ShapeOf(*input));
  };
  const bool stays =
      call.device->is_cpu() || call.device->composite() ||
      (std::all_of(call.inputs.begin(), call.inputs.end(), known) &&
       StaysOnDevice(context, call));
  return stays ? why : "runs on the host: " + why;
}

}  // namespace

Trace::Blaming::Blaming(Trace* trace, const Op& op)
    : trace_(trace != nullptr && trace->origin_ == nullptr ? trace : nullptr) {
  if (trace_ != nullptr) trace_->origin_ = trace_->Locate(op);
}

Trace::Blaming::Blaming(Trace* trace, const Origin& origin)
    : trace_(trace != nullptr && trace->origin_ == nullptr ? trace : nullptr) {
  if (trace_ != nullptr) trace_->origin_ = origin;
}

Trace::Origin Trace::Locate(const Op& op) {
  const char* where = locator_.locate != nullptr && !finished_
                          ? locator_.locate(locator_.state)
                          : nullptr;
  const std::string text =
      where != nullptr ? fmt::format("{} at {}", op.name, where) : op.name;
  Origin& origin = origins_[text];
  if (origin == nullptr) origin = std::make_shared<std::string>(text);
  return origin;
}

ValueId Trace::AddValue(Value value) {
  graph_.values.push_back(std::move(value));
  return static_cast<ValueId>(graph_.values.size() - 1);
}

TensorRef Trace::Name(ValueId id, TensorRef tensor) {
  by_id_[tensor->id()] = id;
  return tensor;
}

TensorRef Trace::Name(ValueId id) {
  return Name(id, StandIn(graph_.values[id].type));
}

StatusOr<ValueId> Trace::ValueOf(const Tensor& tensor) {
  if (const auto found = by_id_.find(tensor.id()); found != by_id_.end()) {
    return found->second;
  }
  TP_RETURN_IF_ERROR(CheckNotTraced(tensor));
  return by_id_[tensor.id()] = AddValue({Value::kConstant, Type::Of(tensor),
                                         TensorRef(Tensor::From(&tensor))});
}

TensorRef Trace::AddArgument(const Type& type) {
  graph_.inputs.push_back(AddValue({Value::kInput, type}));
  return Name(graph_.inputs.back());
}

void Trace::AddOwn(Tensor& tensor) {
  // The program keeps a view, since a write will mark the tensor as traced.
  by_id_[tensor.id()] = AddValue({.kind = Value::kConstant,
                                  .type = Type::Of(tensor),
                                  .constant = tensor.View(tensor.dims()),
                                  .own = true});
}

TensorRef Trace::AddLiteral(Device& device, const Element& element) {
  return Name(AddValue(
      {Value::kLiteral, {Ref<Device>(&device), element.dtype}, {}, element}));
}

StatusOr<Tensors> Trace::AddNode(const Call& call, std::vector<Type> types) {
  if (finished_) return Fail(TP_FAILED_PRECONDITION, "the trace has ended");
  if (graph_.values.size() + types.size() > kMaxValues) {
    return Fail(TP_RESOURCE_EXHAUSTED,
                "the program has grown past the limit of {} values",
                kMaxValues);
  }
  absl::InlinedVector<TpAttr, 5> attrs = call.attrs;
  // Whether a program copies is its own affair.
  if (call.op == &BuiltIn<"reshape">()) attrs[1] = tp::Attr();
  Node node = {.op = call.op,
               .device = call.device,
               .attrs = Attrs(attrs),
               .num_results = static_cast<int32_t>(types.size()),
               .callback = Ref<Callback>(call.callback),
               .origin = origin_};
  for (const TpTensor* input : call.inputs) {
    node.inputs.push_back(TP_NO_VALUE);
    if (input == nullptr) continue;
    TP_ASSIGN_OR_RETURN(node.inputs.back(), ValueOf(*Tensor::From(input)));
  }
  node.result = static_cast<ValueId>(graph_.values.size());
  Tensors results;
  for (Type& type : types) {
    results.push_back(Name(AddValue({Value::kComputed, std::move(type)})));
  }
  graph_.nodes.push_back(std::move(node));
  return results;
}

StatusOr<TensorRef> Trace::AddDecomposed(const Context& context,
                                         const Call& call) {
  // `update` decomposes into a write, which is traced as `update` again.
  if (call.op->row.decompose == nullptr || call.op == &BuiltIn<"update">() ||
      !call.device->compiles() || !CanHoldInputs(call)) {
    return Declined();
  }
  const auto before = std::ssize(graph_.nodes);
  StatusOr<TensorRef> result = Decompose(context, call);
  const auto parts = graph_.nodes.begin() + before;
  if (result.ok() && std::all_of(parts, graph_.nodes.end(),
                                 [](const Node& n) { return n.compiled; })) {
    return result;
  }
  graph_.nodes.erase(parts, graph_.nodes.end());
  return Declined();
}

StatusOr<Tensors> Trace::AddOp(const Context& context, const Call& call) {
  const Status supported = lowers_ ? Supports(call) : OkStatus();
  if (IsDeclined(supported)) {
    StatusOr<TensorRef> result = AddDecomposed(context, call);
    if (result.ok()) return Tensors{*std::move(result)};
  } else {
    TP_RETURN_IF_ERROR(supported);
  }
  StatusOr<TensorRef> view = TracedView(call);
  if (!IsDeclined(view.status())) TP_RETURN_IF_ERROR(view.status());

  const Ref<Device> device(call.device);
  std::vector<Type> types = {{device, call.dtype, call.shape, call.varies}};
  for (const Result& result : call.more) {
    types.push_back({device, result.dtype, result.shape, call.varies});
  }
  TP_ASSIGN_OR_RETURN(Tensors results, AddNode(call, std::move(types)));
  Node& node = graph_.nodes.back();
  node.compiled = lowers_ && supported.ok();
  if (!supported.ok()) node.reason = Reason(context, call, supported);
  if (view.ok()) results[0] = Name(node.result, *std::move(view));
  return results;
}

StatusOr<Tensors> Trace::AddAction(const Call& call) {
  TP_ASSIGN_OR_RETURN(std::vector<Type> types, Predict(call));
  TP_ASSIGN_OR_RETURN(Tensors results, AddNode(call, std::move(types)));
  if (call.op == &OpOf(Action::kUnpack)) {
    for (TensorRef& part : results) part->flags |= TP_TENSOR_COPY_ON_WRITE;
  }
  return results;
}

Trace::Cell& Trace::CellOf(Variable& variable) {
  if (!cell_indices_.contains(&variable)) {
    cells_.push_back({Ref<Variable>(&variable)});
    cell_indices_[&variable] = cells_.size() - 1;
  }
  return cells_[cell_indices_[&variable]];
}

TensorRef Trace::Read(Variable& variable) {
  Cell& cell = CellOf(variable);
  if (cell.written == TP_NO_VALUE && cell.read == TP_NO_VALUE) {
    cell.read = AddValue({Value::kInput, variable.type()});
  }
  TensorRef value =
      Name(cell.written != TP_NO_VALUE ? cell.written : cell.read);
  value->flags |= TP_TENSOR_COPY_ON_WRITE;
  return value;
}

Status Trace::Write(Variable& variable, const Tensor& value) {
  if (finished_) return Fail(TP_FAILED_PRECONDITION, "the trace has ended");
  TP_ASSIGN_OR_RETURN(const ValueId id, ValueOf(value));
  CellOf(variable).written = id;
  return OkStatus();
}

Status Trace::CheckOwns(const Tensor& tensor) {
  TP_ASSIGN_OR_RETURN(const ValueId id, ValueOf(tensor));
  const Value::Kind kind = graph_.values[id].kind;
  if (graph_.values[id].own ||
      (kind != Value::kInput && kind != Value::kConstant)) {
    return OkStatus();
  }
  return Fail(TP_FAILED_PRECONDITION,
              "a traced function cannot write to {}; write to a copy, or use "
              "a variable",
              kind == Value::kInput ? "its argument" : "a captured tensor");
}

StatusOr<Graph> Trace::Finish(std::span<const TensorRef> results) {
  if (finished_) return Fail(TP_FAILED_PRECONDITION, "the trace has ended");
  std::vector<ValueId> outputs;
  for (const TensorRef& result : results) {
    TP_ASSIGN_OR_RETURN(outputs.emplace_back(), ValueOf(*result));
  }
  finished_ = true;
  Graph graph = std::exchange(graph_, {});
  graph.outputs = std::move(outputs);
  graph.replaces.assign(results.size(), TP_NO_VALUE);
  for (const Cell& cell : std::exchange(cells_, {})) {
    int32_t input = TP_NO_VALUE;
    if (cell.read != TP_NO_VALUE) {
      input = static_cast<int32_t>(graph.inputs.size());
      graph.inputs.push_back(cell.read);
      graph.reads.push_back(cell.variable);
    }
    if (cell.written != TP_NO_VALUE) {
      graph.outputs.push_back(cell.written);
      graph.writes.push_back(cell.variable);
      graph.replaces.push_back(input);
    }
  }
  by_id_.clear();
  cell_indices_.clear();
  return graph;
}

}  // namespace tensorplug
