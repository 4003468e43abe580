#pragma once

#include <algorithm>

#include "tensorplug/handles.hpp"

namespace tp::support {

// A device that lists no dtypes holds them all.
inline bool Holds(const TpDevice& device, DLDataType dtype) {
  return device.dtypes == nullptr ||
         std::count(device.dtypes, device.dtypes + device.num_dtypes, dtype) >
             0;
}

}  // namespace tp::support
