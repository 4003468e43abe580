// Calling a plugin's kernel, and checking what it did.

#ifndef TENSORPLUG_CORE_DISPATCH_KERNEL_H_
#define TENSORPLUG_CORE_DISPATCH_KERNEL_H_

#include "core/base/context.h"
#include "core/ops/op.h"

namespace tensorplug {

inline StatusOr<Kernel> KernelFor(const Call& call) {
  return call.device->FindKernel(*call.op, call.op->index, call.operands,
                                 call.dtype);
}

// Calls the kernel on a canonical call with slots, and leaves each payload with
// one owner. `call.donated` starts as the caller's. The slots are not checked.
Status CallKernel(const Context& context, const Kernel& kernel, TpCall& call);

// The call's inputs are on its device and converted. Declines if the kernel
// does.
StatusOr<TensorRef> RunKernel(const Context& context, const Kernel& kernel,
                              Call& call);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DISPATCH_KERNEL_H_
