// The open devices, interned by canonical name.

#pragma once

#include <string_view>
#include <vector>

#include "core/device/device.h"

namespace tensorplug {

StatusOr<Ref<Device>> OpenDevice(std::string_view spec);
std::vector<Ref<Device>> OpenDevices();

// The device that ops fall back to, and the one for calls that name none. Both
// stay open from their first use on.
StatusOr<Device*> HostDevice();
StatusOr<Device*> DefaultDevice();
Device* DefaultDeviceIfOpen();  // Or else null.

inline StatusOr<Device*> OrDefault(TpDevice* device) {
  if (device != nullptr) return Device::From(device);
  return DefaultDevice();
}

// For a device that is being torn down.
void ForgetDevice(const Device& device);

}  // namespace tensorplug
