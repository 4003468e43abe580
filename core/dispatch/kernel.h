// Calling a plugin's kernel, and checking what it did.

#ifndef TENSORPLUG_CORE_DISPATCH_KERNEL_H_
#define TENSORPLUG_CORE_DISPATCH_KERNEL_H_

#include "core/base/context.h"
#include "core/ops/op.h"

namespace tensorplug {

inline Kernel KernelFor(const Call& call) {
  return call.device->FindKernel(*call.op, call.op->index, call.operands,
                                 call.dtype);
}

// The call's inputs are on its device and converted. Declines if the kernel
// does.
StatusOr<TensorRef> RunKernel(const Context& context, Kernel kernel,
                              Call& call);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DISPATCH_KERNEL_H_
