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
                              const Call& call) {
  Device& device = *call.device;
  TensorRef slot = Tensor::Slot(device, call.dtype, call.shape);
  if (context.rehearsing) return slot;

  TpTensor* result = slot.get();
  TpCall exposed = call.Exposed(&result);
  exposed.donated = Donations(call);
  Context inner(&context);
  inner.op = call.op;
  const Span span("op", call.op->name, device);
  const Status status =
      device.Invoke(kernel.run, kernel.state, &inner, &exposed);
  const bool rightful = SettlePayload(call, exposed.donated, *slot);
  TP_RETURN_IF_ERROR(status);
  if (call.op->row.writes) return slot;
  if (!rightful) {
    return Blame(device, "kernel",
                 "returned the payload of an input that was not donated");
  }
  TP_RETURN_IF_ERROR(CheckFilled(*slot, call.dtype, call.shape, "kernel"));
  return slot;
}

}  // namespace tensorplug
