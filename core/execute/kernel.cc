#include "core/execute/kernel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/execute/activities.h"

namespace tensorplug {
namespace {

// A tensor's payload and device, and its index among the inputs and then the
// slots of a call.
using Holders = absl::InlinedVector<std::array<uintptr_t, 3>, 16>;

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

// A slot may have the payload of an input or of another slot. This makes it
// share that tensor's ownership, or the payload would be deallocated twice.
// Returns false if the device was not allowed to reuse the payload. Nothing
// here may fail, so the caller has reserved room in `holders`.
bool ShareRepeatedPayloads(const TpCall& call, const int32_t* replaces,
                           Holders& holders) {
  const size_t inputs = call.num_inputs;
  const auto tensor = [&](size_t i) {
    return Tensor::From(i < inputs ? call.inputs[i] : call.results[i - inputs]);
  };
  bool allowed = true;
  const auto settle = [&](size_t i, size_t earlier) {
    Tensor& slot = *tensor(i);
    Tensor* other = tensor(earlier);
    if (other == nullptr || other->payload != slot.payload ||
        other->device != slot.device || slot.payload == nullptr) {
      return false;
    }
    slot.ShareWith(*other);
    const bool given = replaces != nullptr
                           ? std::cmp_equal(replaces[i - inputs], earlier)
                           : IsSet(call.donated, earlier);
    if (given) slot.CountWrite();
    allowed &= given || !slot.home().strided();
    return true;
  };
  if (call.num_results == 1) {
    for (size_t i = 0; i < inputs && !settle(inputs, i); ++i) {
    }
    return allowed;
  }
  for (size_t i = 0; i < inputs + call.num_results; ++i) {
    if (tensor(i) == nullptr) continue;
    holders.push_back({reinterpret_cast<uintptr_t>(tensor(i)->payload),
                       reinterpret_cast<uintptr_t>(tensor(i)->device), i});
  }
  std::ranges::sort(holders);
  for (size_t i = 1; i < holders.size(); ++i) {
    if (holders[i][2] >= inputs) settle(holders[i][2], holders[i - 1][2]);
  }
  return allowed;
}

}  // namespace

Status FillSlots(const Context& context, const Kernel& kernel, const char* hook,
                 const TpCall& call, const int32_t* replaces) {
  Device& device = *Device::From(call.device);
  Holders holders;
  if (call.num_results != 1) {
    holders.reserve(call.num_inputs + call.num_results);
  }
  Status status = device.Invoke(kernel.run, kernel.state, &context, &call);
  // The slot of an op that writes is thrown away.
  if (ShareRepeatedPayloads(call, replaces, holders) || !status.ok() ||
      (call.op != nullptr && (call.op->flags & TP_OP_PURE) == 0)) [[likely]] {
    return status;
  }
  return PluginFault(device, hook,
                     "returned the payload of another result, or of an input "
                     "that was not donated");
}

Status CallKernel(const Context& context, const Kernel& kernel, TpCall& call) {
  call.donated = Donations(call);
  TP_RETURN_IF_ERROR(Measure(
      context,
      [&] { return HookActivity(RanAs::kKernel, call.op->name, call); },
      [&](const Context& inner) {
        return FillSlots(inner, kernel, "kernel", call);
      }));
  if ((call.op->flags & TP_OP_VIEW) != 0 &&
      MayMakeSubBuffers(*Device::From(call.device))) [[unlikely]] {
    Tensor::From(call.results[0])->MayBePartOf(*Tensor::From(call.inputs[0]));
  }
  return OkStatus();
}

Status RunKernel(const Context& context, const Kernel& kernel, Call& call) {
  absl::InlinedVector<TpTensor*, 4> slots;
  for (Result& result : call.results) {
    result.tensor = result.Slot();
    slots.push_back(result.tensor.get());
  }
  if (context.dry_run != nullptr) return OkStatus();

  TpCall exposed = call.Exposed(slots.data());
  Context inner(&context);
  inner.op = call.op;
  TP_RETURN_IF_ERROR(CallKernel(inner, kernel, exposed));
  if (call.op->def.writes) return OkStatus();
  for (const Result& result : call.results) {
    TP_RETURN_IF_ERROR(
        CheckFilled(*result.tensor, result.dtype, result.shape, "kernel"));
  }
  return OkStatus();
}

}  // namespace tensorplug
