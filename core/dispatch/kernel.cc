#include "core/dispatch/kernel.h"

#include <algorithm>

#include "core/base/profile.h"

namespace tensorplug {
namespace {

bool IsSet(uint64_t bits, size_t i) { return i < 64 && (bits >> i & 1) != 0; }

// Of the inputs that the caller gave up, those that nothing else can see.
uint64_t Donations(const TpCall& call) {
  if (call.donated == 0 || (call.op->flags & TP_OP_PURE) == 0) return 0;
  const Args inputs(call.inputs, call.num_inputs);
  uint64_t donations = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (IsSet(call.donated, i) && inputs[i] != nullptr &&
        Tensor::From(inputs[i])->CanDonate() &&
        std::ranges::count(inputs, inputs[i]) == 1) {
      donations |= uint64_t{1} << i;
    }
  }
  return donations;
}

// If the kernel gave the slot an input's payload, makes the two share it.
// False if it had no right to.
bool SettlePayload(const TpCall& call, Tensor& slot) {
  for (size_t i = 0; slot.payload != nullptr && i < call.num_inputs; ++i) {
    if (call.inputs[i] != nullptr && call.inputs[i]->payload == slot.payload) {
      slot.ShareWith(*Tensor::From(call.inputs[i]));
      return IsSet(call.donated, i) || !slot.home().strided();
    }
  }
  return true;
}

}  // namespace

Status CallKernel(const Context& context, const Kernel& kernel, TpCall& call) {
  Device& device = *Device::From(call.device);
  call.donated = Donations(call);
  const Span span("op", call.op->name, device);
  Status status = device.Invoke(kernel.run, kernel.state, &context, &call);
  bool rightful = true;
  for (TpTensor* slot : std::span(call.results, call.num_results)) {
    rightful &= SettlePayload(call, *Tensor::From(slot));
  }
  if (!rightful && status.ok() && (call.op->flags & TP_OP_PURE) != 0) {
    status = Blame(device, "kernel",
                   "returned the payload of an input that was not donated");
  }
  return status;
}

StatusOr<TensorRef> RunKernel(const Context& context, const Kernel& kernel,
                              Call& call) {
  Device& device = *call.device;
  TensorRef first = Tensor::Slot(device, call.dtype, call.shape);
  first->varies = call.varies;
  absl::InlinedVector<TpTensor*, 4> slots = {first.get()};
  for (Result& result : call.more) {
    result.tensor = Tensor::Slot(device, result.dtype, result.shape);
    result.tensor->varies = call.varies;
    slots.push_back(result.tensor.get());
  }
  if (context.rehearsing) return first;

  TpCall exposed = call.Exposed(slots.data());
  Context inner(&context);
  inner.op = call.op;
  TP_RETURN_IF_ERROR(CallKernel(inner, kernel, exposed));
  if (call.op->row.writes) return first;
  TP_RETURN_IF_ERROR(CheckFilled(*first, call.dtype, call.shape, "kernel"));
  for (const Result& result : call.more) {
    TP_RETURN_IF_ERROR(
        CheckFilled(*result.tensor, result.dtype, result.shape, "kernel"));
  }
  return first;
}

}  // namespace tensorplug
