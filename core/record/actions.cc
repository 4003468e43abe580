#include "core/record/actions.h"

#include <array>

#include "core/device/registry.h"
#include "core/movement/composite.h"
#include "core/movement/transfer.h"
#include "core/program/trace.h"
#include "core/record/record.h"

namespace tensorplug {
namespace {

constexpr std::array kNames = {"transfer",       "pack",    "unpack",
                               "shard",          "unshard", "host_call",
                               "with_derivative"};

const auto& ActionOps() {
  static const auto* const ops = [] {
    auto* made = new std::array<Op, kNames.size()>{};
    for (size_t i = 0; i < kNames.size(); ++i) (*made)[i].name = kNames[i];
    return made;
  }();
  return *ops;
}

template <typename T>
StatusOr<std::vector<T>> Only(StatusOr<T> result) {
  TP_RETURN_IF_ERROR(result.status());
  return std::vector<T>{*std::move(result)};
}

StatusOr<Tensors> CallOnHost(const Context& context, const Call& call) {
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  Tensors copies;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    TP_ASSIGN_OR_RETURN(copies.emplace_back(),
                        Transfer(context, call.input(i), *cpu, TP_COPY_ALWAYS));
  }
  const std::vector<Type>& types = call.callback->results;
  TP_ASSIGN_OR_RETURN(Tensors results,
                      (*call.callback)(context, Borrow(copies), types.size()));
  for (size_t i = 0; i < types.size(); ++i) {
    TensorRef& result = results[i];
    if (!result || result->dtype != types[i].dtype ||
        ToDims(result->dims()) != types[i].shape) {
      return Invalid("result {} is {}, but was declared as {}", i,
                     result ? Type::Of(*result).Text() : "missing",
                     types[i].Text());
    }
    TP_RETURN_IF_ERROR(CheckNotTraced(*result));
    // The function may have kept it, and write to it later.
    const TpCopy copy =
        result->IsPrivate() ? TP_COPY_IF_NEEDED : TP_COPY_ALWAYS;
    TP_ASSIGN_OR_RETURN(result,
                        Transfer(context, *result, *types[i].device, copy));
  }
  return results;
}

// The outputs among the inputs of with_derivative.
Args Outputs(const Call& call) {
  return Args(call.inputs).subspan(call.attrs[0].i);
}

}  // namespace

const Op& OpOf(Action action) {
  return ActionOps()[static_cast<size_t>(action)];
}

std::optional<Action> ActionOf(const Op& op) {
  if (op.row.signature != nullptr) return std::nullopt;
  return static_cast<Action>(&op - ActionOps().data());
}

StatusOr<Tensors> Perform(const Context& context, const Call& call) {
  Device& device = *call.device;
  const int64_t attr = call.attrs[0].i;
  switch (ActionOf(*call.op).value_or(Action::kWithDerivative)) {
    case Action::kTransfer:
      return Only(
          Transfer(context, call.input(0), device, static_cast<TpCopy>(attr)));
    case Action::kPack:
      return Only(Pack(context, device, call.inputs));
    case Action::kUnpack:
      return Unpack(context, call.input(0));
    case Action::kShard:
      return Only(Shard(context, call.input(0), device, attr));
    case Action::kUnshard:
      return Only(Unshard(context, call.input(0), attr));
    case Action::kHostCall:
      return CallOnHost(context, call);
    case Action::kWithDerivative:
      break;
  }
  Tensors results;
  for (const TpTensor* output : Outputs(call)) {
    results.push_back(Tensor::From(output)->Alias(TP_TENSOR_COPY_ON_WRITE));
  }
  return results;
}

StatusOr<std::vector<Type>> Predict(const Call& call) {
  Device& device = *call.device;
  const int64_t attr = call.attrs[0].i;
  switch (ActionOf(*call.op).value_or(Action::kWithDerivative)) {
    case Action::kTransfer: {
      Type type = Type::Of(call.input(0));
      TP_RETURN_IF_ERROR(device.CheckHolds(type.dtype));
      if (type.device.get() != &device) type.varies = 0;
      type.device = Ref<Device>(&device);
      return std::vector{type};
    }
    case Action::kPack:
      return Only(PackedType(device, call.inputs));
    case Action::kUnpack:
      return UnpackedTypes(call.input(0));
    case Action::kShard:
      return Only(ShardedType(call.input(0), device, attr));
    case Action::kUnshard:
      return Only(UnshardedType(call.input(0), attr));
    case Action::kHostCall:
      return call.callback->results;
    case Action::kWithDerivative:
      break;
  }
  std::vector<Type> types;
  for (const TpTensor* output : Outputs(call)) {
    types.push_back(Type::Of(*output));
  }
  return types;
}

StatusOr<Tensors> Act(const Context& context, Action action, Device& device,
                      Args inputs, int64_t attr, Callback* callback) {
  const Recorders recorders(context);
  TP_RETURN_IF_ERROR(recorders.Admit(inputs));
  // On a plain device these two at most move the tensor.
  if (!device.composite() &&
      (action == Action::kShard || action == Action::kUnshard)) {
    Tensor& tensor = *Tensor::From(inputs[0]);
    TP_RETURN_IF_ERROR(NormalizeAxis(attr, tensor.rank).status());
    return Only(RecordTransfer(context, tensor, device));
  }
  Call call(OpOf(action));
  call.device = &device;
  call.inputs.assign(inputs.begin(), inputs.end());
  call.attrs = {tp::Attr(attr)};
  call.callback = callback;
  Trace* trace = recorders.trace();
  const Trace::Blaming blaming(trace, *call.op);
  TP_ASSIGN_OR_RETURN(Tensors results, trace != nullptr
                                           ? trace->AddAction(call)
                                           : Perform(Context(&context), call));
  TP_RETURN_IF_ERROR(recorders.Tell(call, results));
  return results;
}

}  // namespace tensorplug
