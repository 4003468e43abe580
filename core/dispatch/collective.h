// Handing a collective to the plugin that all of its devices belong to.

#ifndef TENSORPLUG_CORE_DISPATCH_COLLECTIVE_H_
#define TENSORPLUG_CORE_DISPATCH_COLLECTIVE_H_

#include <vector>

#include "core/base/context.h"
#include "core/ops/op.h"

namespace tensorplug {

// As TpRuntime.collective, but it declines. Every input is on a device.
StatusOr<Tensors> RunCollective(const Context& context, TpCall call);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DISPATCH_COLLECTIVE_H_
