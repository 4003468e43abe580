// tensorplug.Device. A device that Python has seen stays open.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_DEVICE_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_DEVICE_H_

#include <cstring>

#include "interop/python/base/errors.h"

namespace tp::python {

// The device of the spec "cpu", once it is open.
inline TpDevice* plain_cpu = nullptr;

// Whether its work is done on return, takes a time in step with its size and
// never waits for the GIL.
inline bool IsCpu(const TpDevice* device) {
  return device != nullptr &&
         (device == plain_cpu || (device->dl_device.device_type == kDLCPU &&
                                  std::strcmp(device->kind, "cpu") == 0));
}

bool Holds(const TpDevice& device, DLDataType dtype);

TpDevice* Cpu();
TpDevice* DefaultDevice();

nb::object Wrap(TpDevice* device);
// Takes a Device, a spec, or None for the default device.
TpDevice* ToDevice(nb::handle value);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_DEVICE_H_
