// Calling a plugin's kernel, and checking what it did.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

// Whether the result of a view op may be a payload within its input's memory.
inline bool MayMakeSubBuffers(const Device& device) {
  return !device.strided() && !device.composite() &&
         (device.flags & TP_DEVICE_NO_SUB_BUFFERS) == 0;
}

inline StatusOr<Kernel> KernelFor(const Call& call) {
  if (!call.MayBeOffered()) return Kernel();
  return call.device->FindKernel(*call.op, call.op->index, call.operands,
                                 call.dtype());
}

// Calls a kernel, an executable or a collective hook; `hook` names it in
// errors. Afterwards each payload in the slots has exactly one owner. A slot
// may take the payload of an input that is donated or, as in TpProgram, that it
// `replaces`.
Status FillSlots(const Context& context, const Kernel& kernel, const char* hook,
                 const TpCall& call, const int32_t* replaces = nullptr);

// As FillSlots, for the kernel of an op. It first cuts `call.donated` down to
// the inputs that nothing else holds.
Status CallKernel(const Context& context, const Kernel& kernel, TpCall& call);

// The call's inputs are converted. Declines if the kernel does.
Status RunKernel(const Context& context, const Kernel& kernel, Call& call);

}  // namespace tensorplug
