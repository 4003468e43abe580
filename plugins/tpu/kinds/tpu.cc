// The `tpu` kind: this machine's chips, or those of a named topology.

#include "plugins/tpu/device/device.h"
#include "plugins/tpu/kinds/libtpu.h"
#include "plugins/tpu/kinds/topology.h"
#include "tensorplug/plugin.hpp"

namespace tp::tpu {
namespace {

enum { kPrecision, kTopology };
constexpr const char* kOptions[] = {"precision", "topology", nullptr};

// Only the library knows how many devices a chip makes, and which of them this
// process may use.
TpError* Count(int32_t* count) {
  return Guard([&] { *count = std::ssize(TpuClient().chips); });
}

TpError* Open(TpDevice* device) {
  return Guard([&] {
    const char* precision = ParsePrecision(device->options[kPrecision]);
    if (const char* topology = device->options[kTopology]) {
      OpenTopology(*device, topology, precision);
    } else {
      ChipDevice::Open(*device, TpuClient().ChipAt(device->ordinal), precision);
    }
  });
}

constexpr TpPlugin kPlugin = ChipPlugin("tpu", kOptions, Count, Open);

}  // namespace
}  // namespace tp::tpu

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  tp::api = runtime;
  *plugin = &tp::tpu::kPlugin;
  return nullptr;
}
