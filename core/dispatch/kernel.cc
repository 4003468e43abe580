#include "core/dispatch/kernel.h"

#include <algorithm>

#include "core/base/profile.h"

namespace tensorplug {
namespace {

bool IsSet(uint64_t bits, size_t i) { return i < 64 && (bits >> i & 1) != 0; }

// Of the inputs that the caller gave up, those that nothing else can see.
uint64_t Donations(const Call& call) {
  if (call.donated == 0 || call.op->row.writes) return 0;
  uint64_t donations = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TpTensor* input = call.inputs[i];
    if (IsSet(call.donated, i) && input != nullptr &&
        call.input(i).CanDonate() &&
        std::count(call.inputs.begin(), call.inputs.end(), input) == 1) {
      donations |= uint64_t{1} << i;
    }
  }
  return donations;
}

// If the kernel gave the slot an input's payload, makes the two share it.
// False if it had no right to.
bool SettlePayload(const Call& call, uint64_t donations, Tensor& slot) {
  for (size_t i = 0; slot.payload != nullptr && i < call.inputs.size(); ++i) {
    if (call.inputs[i] != nullptr && call.inputs[i]->payload == slot.payload) {
      slot.ShareWith(call.input(i));
      return IsSet(donations, i) || !call.device->strided();
    }
  }
  return true;
}

}  // namespace

StatusOr<TensorRef> RunKernel(const Context& context, Kernel kernel,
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
  exposed.donated = Donations(call);
  Context inner(&context);
  inner.op = call.op;
  const Span span("op", call.op->name, device);
  const Status status =
      device.Invoke(kernel.run, kernel.state, &inner, &exposed);
  bool rightful = true;
  for (TpTensor* slot : slots) {
    rightful &= SettlePayload(call, exposed.donated, *Tensor::From(slot));
  }
  TP_RETURN_IF_ERROR(status);
  if (call.op->row.writes) return first;
  if (!rightful) {
    return Blame(device, "kernel",
                 "returned the payload of an input that was not donated");
  }
  TP_RETURN_IF_ERROR(CheckFilled(*first, call.dtype, call.shape, "kernel"));
  for (const Result& result : call.more) {
    TP_RETURN_IF_ERROR(
        CheckFilled(*result.tensor, result.dtype, result.shape, "kernel"));
  }
  return first;
}

}  // namespace tensorplug
