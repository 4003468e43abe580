// The open devices, interned by canonical name.

#ifndef TENSORPLUG_CORE_DEVICE_REGISTRY_H_
#define TENSORPLUG_CORE_DEVICE_REGISTRY_H_

#include <string_view>
#include <vector>

#include "core/device/device.h"

namespace tensorplug {

StatusOr<Ref<Device>> OpenDevice(std::string_view spec);
std::vector<Ref<Device>> OpenDevices();

// These two stay open from their first use on.
StatusOr<Device*> HostDevice();
StatusOr<Device*> DefaultDevice();

inline StatusOr<Device*> OrDefault(TpDevice* device) {
  if (device != nullptr) return Device::From(device);
  return DefaultDevice();
}

// For a device that is being torn down.
void ForgetDevice(const Device& device);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DEVICE_REGISTRY_H_
