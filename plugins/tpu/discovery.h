// Finds TPU chips and libtpu.

#ifndef TENSORPLUG_PLUGINS_TPU_DISCOVERY_H_
#define TENSORPLUG_PLUGINS_TPU_DISCOVERY_H_

#include <string_view>

#include "plugins/tpu/client.h"

namespace tp::tpu {

// The client of this machine's chips. If the PCI bus has none it throws without
// loading libtpu, which would spend minutes asking a metadata server.
Client& TpuClient();

const Library& LoadLibtpu();

void CheckIsTpu(const Library& library, std::string_view platform);

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_DISCOVERY_H_
