// A TPU that is only named, for compiling ahead of time. Its tensors have
// shapes and no values: programs compile for the real chip, and running one
// does nothing. So a model of any size goes through on a small machine.

#pragma once

#include "tensorplug/plugin.h"

namespace tp::tpu {

// Makes `device` a chip of a topology such as "v5e:2x2".
void OpenTopology(TpDevice& device, const char* name, const char* precision);

}  // namespace tp::tpu
