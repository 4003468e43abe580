// Judging a DLPack struct that another library filled in.

#ifndef TENSORPLUG_INTEROP_DLPACK_CHECK_H_
#define TENSORPLUG_INTEROP_DLPACK_CHECK_H_

#include <dlpack/dlpack.h>

#include <optional>
#include <string>

namespace tensorplug::dlpack {

// What is illegal about its version or layout, if anything. Of another major
// version nothing else is read.
std::optional<std::string> FindProblem(const DLManagedTensorVersioned& managed);

// Whether the elements of a legal tensor are adjacent and in row-major order.
bool IsDense(const DLTensor& tensor);

// Whether the CPU can read memory there with no more ado.
inline bool IsHost(DLDevice device) {
  constexpr int kTpuHost = 20;  // Named in dlpack.h from 1.4 on.
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost ||
         device.device_type == kDLROCMHost || device.device_type == kTpuHost;
}

}  // namespace tensorplug::dlpack

#endif  // TENSORPLUG_INTEROP_DLPACK_CHECK_H_
