#include "core/execute/executable.h"

#include <algorithm>
#include <numeric>

#include "core/execute/activities.h"
#include "core/execute/convert.h"
#include "core/execute/indirect.h"
#include "core/execute/kernel.h"
#include "core/execute/transfer.h"

namespace tensorplug {
namespace {

// Computes Executable::wholes_.
std::vector<int32_t> WholesOfResults(const Graph& graph) {
  // By value: the value that it is a view of, or itself.
  std::vector<ValueId> roots(graph.values.size());
  std::iota(roots.begin(), roots.end(), 0);
  for (const Node& node : graph.nodes) {
    if ((node.op->flags & TP_OP_VIEW) != 0) {
      roots[node.result] = roots[node.inputs[0]];
    }
  }
  // By root: the first argument or result in its memory.
  std::vector<int32_t> firsts(graph.values.size(), TP_NO_VALUE);
  auto number = static_cast<int32_t>(graph.inputs.size());
  std::iota(firsts.begin(), firsts.begin() + number, 0);
  std::vector<int32_t> wholes;
  for (const ValueId output : graph.outputs) {
    int32_t& first = firsts[roots[output]];
    wholes.push_back(first);
    if (first == TP_NO_VALUE) first = number;
    ++number;
  }
  return wholes;
}

}  // namespace

Status Supports(const Call& call) {
  const auto decline = [](const char* why) {
    return Fail(TP_DECLINED, "{}", why);
  };
  Device& device = *call.device;
  if (!device.compiles()) return decline("the device compiles nothing");
  if (!device.Understands(*call.op)) {
    return decline("the plugin is older than the op");
  }
  if (!call.MayBeOffered()) return decline("the device takes no int32 indices");
  if (!CanHoldInputs(call)) return decline("the device lacks an input's dtype");

  Tensors held;
  std::vector<const TpTensor*> inputs(call.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    inputs[i] = held.emplace_back(WantedType(call, i).Slot()).get();
  }
  std::vector<TpTensor*> results(call.results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = held.emplace_back(call.results[i].Slot()).get();
  }
  const auto known = [](const TensorRef& x) { return IsKnown(x->dims()); };
  if (!device.composite() && !std::ranges::all_of(held, known)) {
    return decline("a shape is not known until it runs");
  }
  TpCall exposed = call.Exposed(results.data());
  exposed.inputs = inputs.data();
  exposed.donated = 0;
  return device.Call(&TpHooks::supports, &exposed);
}

Executable::Executable(Device& device, Graph graph)
    : device_(device),
      graph_(std::move(graph)),
      replaced_(graph_.inputs.size()) {
  for (const int32_t input : graph_.replaces) {
    if (input != TP_NO_VALUE) replaced_[input] = true;
  }
  if (MayMakeSubBuffers(device)) wholes_ = WholesOfResults(graph_);
  values_.reserve(graph_.values.size());
  for (const Value& value : graph_.values) {
    const Dims& shape = value.type.shape;
    value_list_.push_back(&values_.emplace_back(TpValue{
        sizeof(TpValue),
        value.type.dtype,
        {shape.data(), shape.size()},
        value.changes ? nullptr : value.constant.get(),
        value.kind == Value::kLiteral ? value.literal.bytes : nullptr}));
  }
  nodes_.reserve(graph_.nodes.size());
  for (const Node& node : graph_.nodes) {
    node_list_.push_back(&nodes_.emplace_back(
        TpNode{sizeof(TpNode), node.op, node.inputs.data(), node.inputs.size(),
               node.attrs.get().data(), node.attrs.get().size(), node.result,
               node.origin->c_str()}));
  }
  program_ = {.struct_size = sizeof program_,
              .values = value_list_.data(),
              .num_values = values_.size(),
              .num_args = graph_.inputs.size(),
              .nodes = node_list_.data(),
              .num_nodes = nodes_.size(),
              .results = graph_.outputs.data(),
              .num_results = graph_.outputs.size(),
              .replaces = graph_.replaces.data()};
}

Executable::~Executable() {
  if (compiled_.release == nullptr) return;
  TpError* (*release)(void*) = [](void* state) -> TpError* {
    const auto& executable = *static_cast<const TpExecutable*>(state);
    executable.release(executable.state);
    return nullptr;
  };
  device_.Invoke(release, &compiled_).IgnoreError();
}

Status Executable::Compile(const Context& context) {
  TpExecutable made = {.struct_size = sizeof made};
  TP_RETURN_IF_ERROR(Measure(
      context, [&] { return Activity{RanAs::kCompile, "compile", &device_}; },
      [&](const Context& inner) {
        return device_.Call(&TpHooks::compile, &inner, &program_, &made);
      }));
  compiled_ = made;
  return made.run != nullptr ? OkStatus()
                             : PluginFault(device_, "compile", "set no `run`");
}

Status Executable::Run(const Context& context, std::span<const TpTensor*> args,
                       std::span<TensorRef> results) const {
  Args inputs = args;
  std::vector<const TpTensor*> with_copies;
  Tensors copies;
  for (size_t i = 0; i < args.size(); ++i) {
    Tensor& arg = *Tensor::From(args[i]);
    const auto fits = [&](const Tensor& x) {
      return replaced_[i] ? x.CanDonate()
                          : values_[i].constant != nullptr || x.IsDense();
    };
    if (!arg.indirect() && fits(arg)) [[likely]] {
      continue;
    }
    if (copies.empty()) with_copies.assign(args.begin(), args.end());
    inputs = with_copies;
    args[i] = nullptr;
    TensorRef& copy = copies.emplace_back();
    TP_ASSIGN_OR_RETURN(copy, Resolve(context, arg));
    if (!fits(*copy)) {
      TP_ASSIGN_OR_RETURN(copy, Duplicate(context, *copy));
    }
    with_copies[i] = copy.get();
  }
  const auto type = [&](size_t i) -> const Type& {
    return graph_.values[graph_.outputs[i]].type;
  };
  absl::InlinedVector<TpTensor*, 8> slots;
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = type(i).Slot();
    slots.push_back(results[i].get());
  }
  const TpCall call = {.struct_size = sizeof(TpCall),
                       .device = &device_,
                       .inputs = inputs.data(),
                       .num_inputs = inputs.size(),
                       .results = slots.data(),
                       .num_results = slots.size()};
  const auto describe = [&] {
    Activity activity =
        nodes_.size() == 1
            ? HookActivity(RanAs::kStep, nodes_[0].op->name, call)
            : HookActivity(RanAs::kProgram, "program", call);
    activity.program = &program_;
    return activity;
  };
  Status status = Measure(context, describe, [&](const Context& inner) {
    return FillSlots(inner, {compiled_.run, compiled_.state}, "executable",
                     call, program_.replaces);
  });
  if (IsDeclined(status)) return PluginFault(device_, "executable", "declined");
  for (size_t i = 0; status.ok() && i < results.size(); ++i) {
    status =
        CheckFilled(*results[i], type(i).dtype, type(i).shape, "executable");
  }
  for (size_t i = 0; status.ok() && i < wholes_.size(); ++i) {
    if (wholes_[i] == TP_NO_VALUE) continue;
    const auto whole = static_cast<size_t>(wholes_[i]);
    results[i]->MayBePartOf(whole < inputs.size()
                                ? *Tensor::From(inputs[whole])
                                : *results[whole - inputs.size()]);
  }
  return status;
}

StatusOr<Tensors> Executable::Plan(const Context& context, Args args) const {
  Tensors results;
  if (compiled_.plan == nullptr) return results;
  Tensors values;
  for (const TpTensor* arg : args) {
    TP_ASSIGN_OR_RETURN(values.emplace_back(),
                        Resolve(context, *Tensor::From(arg)));
  }
  std::vector<TpTensor*> slots;
  slots.reserve(graph_.outputs.size());
  for (const ValueId id : graph_.outputs) {
    slots.push_back(results.emplace_back(graph_.values[id].type.Slot()).get());
  }
  const std::vector<const TpTensor*> inputs = Borrow(values);
  TP_RETURN_IF_ERROR(FillSlots(context, {compiled_.plan, compiled_.state},
                               "plan",
                               {.struct_size = sizeof(TpCall),
                                .device = &device_,
                                .inputs = inputs.data(),
                                .num_inputs = inputs.size(),
                                .results = slots.data(),
                                .num_results = slots.size()}));
  return results;
}

StatusOr<std::string> Executable::Text(const Context& context) const {
  std::string text;
  const Status status = device_.Invoke(compiled_.text, compiled_.state,
                                       &context, tp::SinkTo(text));
  if (IsDeclined(status)) return std::string("(the device shows no text)");
  TP_RETURN_IF_ERROR(status);
  return text;
}

}  // namespace tensorplug
