// What a TpDevice says of itself.

#pragma once

#include <algorithm>

#include "tensorplug/handles.hpp"
#include "tensorplug/plugin.h"

namespace tp::support {

// A device that lists no dtypes holds them all.
inline bool Holds(const TpDevice& device, DLDataType dtype) {
  return device.dtypes == nullptr ||
         std::count(device.dtypes, device.dtypes + device.num_dtypes, dtype) >
             0;
}

inline bool IsComposite(const TpDevice& device) {
  return device.hooks->pack != nullptr;
}

}  // namespace tp::support
