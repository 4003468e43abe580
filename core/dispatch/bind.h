// What happens to a call once, above the devices.

#ifndef TENSORPLUG_CORE_DISPATCH_BIND_H_
#define TENSORPLUG_CORE_DISPATCH_BIND_H_

#include "core/ops/op.h"

namespace tensorplug {

// Checks the arguments against the op's signature and fills in the defaults,
// chooses the device, and applies the op's rules.
Status Bind(Call& call);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DISPATCH_BIND_H_
