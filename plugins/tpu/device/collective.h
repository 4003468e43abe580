// The collective hook: a collective as one XLA program on several chips.

#pragma once

#include "tensorplug/runtime.h"

namespace tp::tpu {

// Returns false, and does nothing, unless the inputs are on distinct chips of
// one client.
bool RunCollective(const TpContext* context, const TpCall& call);

}  // namespace tp::tpu
