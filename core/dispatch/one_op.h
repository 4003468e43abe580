// Eager ops on a device that compiles: each is a program of its own.

#ifndef TENSORPLUG_CORE_DISPATCH_ONE_OP_H_
#define TENSORPLUG_CORE_DISPATCH_ONE_OP_H_

#include "core/base/context.h"
#include "core/dispatch/convert.h"

namespace tensorplug {

// Declines if the device does not compile the call, which is bound.
StatusOr<TensorRef> RunAsProgram(const Context& context, Call& call,
                                 Temporaries& temporaries);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DISPATCH_ONE_OP_H_
