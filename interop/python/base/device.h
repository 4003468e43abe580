// tensorplug.Device. A device that Python has seen stays open.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_DEVICE_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_DEVICE_H_

#include "interop/python/base/errors.h"

namespace tp::python {

// Whether the device finishes its work before it returns, takes a time in
// proportion to the size of the work, and never waits for the GIL.
inline bool IsHostDevice(const TpDevice* device) {
  return device != nullptr && (device->flags & TP_DEVICE_HOST) != 0;
}

TpDevice* Cpu();
TpDevice* DefaultDevice();

nb::object Wrap(TpDevice* device);
// Takes a Device, a spec, or None for the default device.
TpDevice* ToDevice(nb::handle value);
// The same, but null if that fails.
TpDevice* TryDevice(nb::handle value) noexcept;

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_DEVICE_H_
