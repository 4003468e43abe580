#include "interop/dlpack/check.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "tensorplug/types.h"

namespace tensorplug::dlpack {
namespace {

using std::to_string;

bool IsEmpty(const DLTensor& tensor) {
  const int64_t* begin = tensor.shape;
  return std::find(begin, begin + tensor.ndim, 0) != begin + tensor.ndim;
}

// Whether every element's distance from `data` and from the others fits in an
// int64 and, in host memory, whether all lie inside the address space.
bool SpanFits(const DLTensor& tensor, int64_t item_size, int64_t dense_bytes) {
  // With at most 2^63 elements, none of these can overflow 128 bits.
  __int128 lowest = 0;
  __int128 end = tensor.strides != nullptr ? item_size : dense_bytes;
  for (int32_t i = 0; tensor.strides != nullptr && i < tensor.ndim; ++i) {
    const __int128 reach =
        __int128{tensor.strides[i]} * (tensor.shape[i] - 1) * item_size;
    (reach < 0 ? lowest : end) += reach;
  }
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  if (tensor.byte_offset + end - lowest > kMax) return false;
  if (!IsHost(tensor.device)) return true;
  const __int128 first =
      __int128{reinterpret_cast<uintptr_t>(tensor.data)} + tensor.byte_offset;
  return first + lowest > 0 &&
         first + end <= std::numeric_limits<uintptr_t>::max();
}

}  // namespace

std::optional<std::string> FindProblem(
    const DLManagedTensorVersioned& managed) {
  if (managed.version.major != DLPACK_MAJOR_VERSION) {
    return "the tensor is of DLPack " + to_string(managed.version.major) + "." +
           to_string(managed.version.minor) + ", and tensorplug speaks 1.x";
  }
  const DLTensor& tensor = managed.dl_tensor;
  if (tensor.ndim < 0 || tensor.ndim > TP_MAX_RANK) {
    return "rank " + to_string(tensor.ndim) + " is not from 0 to " +
           to_string(TP_MAX_RANK);
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) return "the shape is null";
  const int64_t item_size = std::max(tensor.dtype.bits / 8, 1);
  int64_t bytes = item_size;
  for (int32_t i = 0; i < tensor.ndim; ++i) {
    const int64_t dim = tensor.shape[i];
    if (dim < 0) {
      return "axis " + to_string(i) + " has the negative length " +
             to_string(dim);
    }
    if (dim > 0 && __builtin_mul_overflow(bytes, dim, &bytes)) {
      return "the shape takes more than 2^63 bytes";
    }
  }
  if (IsEmpty(tensor)) return std::nullopt;
  if (tensor.data == nullptr) return "the tensor has elements, but null data";
  if (!SpanFits(tensor, item_size, bytes)) {
    return "the strides and byte offset span more than the address space";
  }
  return std::nullopt;
}

bool IsDense(const DLTensor& tensor) {
  if (tensor.strides == nullptr || IsEmpty(tensor)) return true;
  int64_t expected = 1;
  for (int32_t i = tensor.ndim - 1; i >= 0; --i) {
    if (tensor.shape[i] != 1 && tensor.strides[i] != expected) return false;
    expected *= tensor.shape[i];
  }
  return true;
}

bool IsHost(DLDevice device) {
  constexpr int kTpuHost = 20;  // Named in dlpack.h from 1.4 on.
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost ||
         device.device_type == kDLROCMHost || device.device_type == kTpuHost;
}

}  // namespace tensorplug::dlpack
