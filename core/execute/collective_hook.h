// Running a collective over several devices of one kind, through the hook
// TpHooks.collective.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

// As TpRuntime.collective, but it declines. Every input is on a device.
StatusOr<Tensors> RunCollective(const Context& context, TpCall call);

}  // namespace tensorplug
