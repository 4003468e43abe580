// tensorplug.Device. A device that Python has seen stays open.

#ifndef TENSORPLUG_INTEROP_PYTHON_DEVICE_H_
#define TENSORPLUG_INTEROP_PYTHON_DEVICE_H_

#include <cstring>

#include "interop/python/errors.h"

namespace tp::python {

// Whether its work is done on return, takes a time in step with its size and
// never waits for the GIL.
inline bool IsCpu(const TpDevice* device) {
  return device != nullptr && device->dl_device.device_type == kDLCPU &&
         std::strcmp(device->kind, "cpu") == 0;
}

// Whether the CPU can read memory of `where`.
inline bool IsHostMemory(DLDevice where) {
  constexpr int kTpuHost = 20;  // Named in dlpack.h from 1.4 on.
  return where.device_type == kDLCPU || where.device_type == kDLCUDAHost ||
         where.device_type == kDLROCMHost || where.device_type == kTpuHost;
}

bool Holds(const TpDevice& device, DLDataType dtype);

TpDevice* Cpu();
TpDevice* DefaultDevice();

nb::object Wrap(TpDevice* device);
// Takes a Device, a spec, or None for the default device.
TpDevice* ToDevice(nb::handle value);

void BindDevices(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_DEVICE_H_
