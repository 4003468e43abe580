// The option on_cpu.

#pragma once

#include <set>

#include "tensorplug/handles.hpp"

namespace tp::verify {

using Ops = std::set<const TpOp*>;

// Reads names that plus signs, commas or spaces separate. `list` may be null.
Ops OpsNamed(const char* list);

}  // namespace tp::verify
