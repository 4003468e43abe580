// A profile's totals as people read them.

#pragma once

#include <string>

#include "core/profile/totals.h"

namespace tensorplug {

// For each device a table of its ops, and then the kernels to write.
std::string ReportOf(const Totals::Snapshot& totals);

}  // namespace tensorplug
