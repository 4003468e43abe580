// Finds TPU chips, and starts libtpu for them.

#pragma once

#include "plugins/tpu/client/client.h"

namespace tp::tpu {

// The client of this machine's chips. If the PCI bus has none it throws without
// loading libtpu, which would spend minutes asking a metadata server. If this
// process is one of several ranks on the host, the client has only its chip.
Client& TpuClient();

const Library& LoadLibtpu();

}  // namespace tp::tpu
