// Checks a DLPack struct that another library filled in.

#ifndef TENSORPLUG_INTEROP_DLPACK_CHECK_H_
#define TENSORPLUG_INTEROP_DLPACK_CHECK_H_

#include <dlpack/dlpack.h>

#include <optional>
#include <string>

namespace tensorplug::dlpack {

// Says what is illegal about the tensor's version or layout, if anything. If
// the major version is not ours, no other field is read.
std::optional<std::string> FindProblem(const DLManagedTensorVersioned& managed);

// Whether the elements of a legal tensor are adjacent and in row-major order.
bool IsDense(const DLTensor& tensor);

// Whether the CPU can read that device's memory directly.
inline bool IsHost(DLDevice device) {
  constexpr int kTpuHost = 20;  // Named in dlpack.h from 1.4 on.
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost ||
         device.device_type == kDLROCMHost || device.device_type == kTpuHost;
}

}  // namespace tensorplug::dlpack

#endif  // TENSORPLUG_INTEROP_DLPACK_CHECK_H_
