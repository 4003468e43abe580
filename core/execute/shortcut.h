// A shortcut from the C API to the kernel, for an elementwise op on tensors of
// one type.
//
// Rules leave a canonical call as it is. So if the device was ever asked for
// the op's kernel for operands of some dtype, inputs of that dtype and of one
// shape would pass Bind, and come to the same kernel again.

#pragma once

#include <array>
#include <optional>

#include "core/execute/indirect.h"
#include "core/execute/kernel.h"

namespace tensorplug {

// Null if the call must take the general path. Otherwise it leaves the union of
// the inputs' flags in `flags`.
inline const Kernel* ShortcutFor(const Context& context, const TpCall& call,
                                 uint32_t& flags) {
  const Op& op = Op::From(call.op);
  if (!op.is_map || call.num_inputs != op.num_params || call.num_attrs != 0 ||
      context.recording != nullptr || context.dry_run != nullptr) {
    return nullptr;
  }
  const TpTensor* first = call.inputs[0];
  if (first == nullptr || first->device == nullptr ||
      (call.device != nullptr && call.device != first->device)) {
    return nullptr;
  }
  flags = first->flags;
  for (const TpTensor* input : Args(call.inputs, call.num_inputs).subspan(1)) {
    if (input == nullptr || input->device != first->device ||
        input->dtype != first->dtype || input->varies != first->varies ||
        input->rank != first->rank) {
      return nullptr;
    }
    // For so few dimensions, a loop is faster than the memcmp of std::equal.
    for (int32_t i = 0; i < first->rank; ++i) {
      if (input->shape[i] != first->shape[i]) return nullptr;
    }
    flags |= input->flags;
  }
  const Kernel* kernel =
      Device::From(first->device)->KnownKernel(op.index, first->dtype, nullptr);
  // A wider result might not pass CheckSize.
  const bool fits = kernel != nullptr && kernel->run != nullptr &&
                    kernel->result.bits <= first->dtype.bits;
  return fits && (flags & TP_TENSOR_TRACED) == 0 ? kernel : nullptr;
}

// Stores the result in the call's room for it. Declines if the kernel does.
// `context` is the kernel's.
inline Status RunShortcut(const Context& context, const Kernel& kernel,
                          const TpCall& given) {
  const Tensor& first = *Tensor::From(given.inputs[0]);
  TensorRef result = Tensor::Slot(first.home(), kernel.result, first.dims());
  result->varies = first.varies;
  TpTensor* slot = result.get();
  TpCall call = given;
  call.device = first.device;
  call.results = &slot;
  TP_RETURN_IF_ERROR(CallKernel(context, kernel, call));
  TP_RETURN_IF_ERROR(
      CheckFilled(*result, kernel.result, first.dims(), "kernel"));
  given.results[0] = result.release();
  return OkStatus();
}

// As RunShortcut, where some inputs are indirect. Gives nullopt unless each of
// those is a root whose tensor the kernel can take as it is.
[[gnu::noinline]] inline std::optional<Status> RunShortcutOnRoots(
    const Context& context, const Kernel& kernel, const TpCall& given) {
  constexpr size_t kMaxInputs = 3;
  if (given.num_inputs > kMaxInputs) return std::nullopt;
  std::array<TensorRef, kMaxInputs> values;
  std::array<const TpTensor*, kMaxInputs> inputs{};
  for (size_t i = 0; i < given.num_inputs; ++i) {
    if (i > 0 && given.inputs[i] == given.inputs[0]) {
      inputs[i] = inputs[0];
    } else {
      values[i] = PlainValueOf(*Tensor::From(given.inputs[i]));
      if (!values[i]) return std::nullopt;
      inputs[i] = values[i].get();
    }
  }
  TpCall call = given;
  call.inputs = inputs.data();
  call.donated = 0;
  return RunShortcut(context, kernel, call);
}

}  // namespace tensorplug
