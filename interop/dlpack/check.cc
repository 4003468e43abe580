#include "interop/dlpack/check.h"

#include <algorithm>
#include <cinttypes>
#include <cstdarg>
#include <cstdint>
#include <cstdio>

#include "tensorplug/types.h"

namespace tensorplug::dlpack {
namespace {

bool IsEmpty(const DLTensor& tensor) {
  const int64_t* begin = tensor.shape;
  return std::find(begin, begin + tensor.ndim, 0) != begin + tensor.ndim;
}

// Whether every element's distance from `data` and from the others fits in an
// int64 and, in host memory, whether all lie inside the address space.
bool SpanFits(const DLTensor& tensor, int64_t item_size, int64_t dense_bytes) {
  int64_t span = tensor.strides != nullptr ? item_size : dense_bytes;
  int64_t before_first = 0;
  for (int32_t i = 0; tensor.strides != nullptr && i < tensor.ndim; ++i) {
    const int64_t stride = tensor.strides[i];
    const int64_t reach = (tensor.shape[i] - 1) * item_size;
    int64_t bytes = 0;
    if (__builtin_mul_overflow(stride, stride < 0 ? -reach : reach, &bytes) ||
        __builtin_add_overflow(span, bytes, &span)) {
      return false;
    }
    if (stride < 0) before_first += bytes;
  }
  if (__builtin_add_overflow(span, tensor.byte_offset, &span)) return false;
  const auto data = reinterpret_cast<uintptr_t>(tensor.data);
  return !IsHost(tensor.device) ||
         (data + (span - before_first) > data &&
          data + tensor.byte_offset > static_cast<uint64_t>(before_first));
}

// Out of line, to keep the checks of a legal tensor short.
[[gnu::cold, gnu::format(printf, 1, 2)]] std::optional<std::string> Problem(
    const char* format, ...) {
  char text[128];
  va_list args;
  va_start(args, format);
  std::vsnprintf(text, sizeof text, format, args);
  va_end(args);
  return text;
}

}  // namespace

std::optional<std::string> FindProblem(
    const DLManagedTensorVersioned& managed) {
  if (managed.version.major != DLPACK_MAJOR_VERSION) {
    return Problem("the tensor is of DLPack %u.%u, and tensorplug speaks 1.x",
                   managed.version.major, managed.version.minor);
  }
  const DLTensor& tensor = managed.dl_tensor;
  if (tensor.ndim < 0 || tensor.ndim > TP_MAX_RANK) {
    return Problem("rank %d is not from 0 to %d", tensor.ndim, TP_MAX_RANK);
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) {
    return Problem("the shape is null");
  }
  const int64_t item_size = std::max(tensor.dtype.bits / 8, 1);
  int64_t bytes = item_size;
  bool empty = false;
  for (int32_t i = 0; i < tensor.ndim; ++i) {
    const int64_t dim = tensor.shape[i];
    if (dim < 0)
      return Problem("axis %d has the negative length %" PRId64, i, dim);
    empty |= dim == 0;
    if (dim > 0 && __builtin_mul_overflow(bytes, dim, &bytes)) {
      return Problem("the shape takes more than 2^63 bytes");
    }
  }
  if (empty) return std::nullopt;
  if (tensor.data == nullptr) {
    return Problem("the tensor has elements, but null data");
  }
  if (!SpanFits(tensor, item_size, bytes)) {
    return Problem(
        "the strides and byte offset span more than the address space");
  }
  return std::nullopt;
}

bool IsDense(const DLTensor& tensor) {
  if (tensor.strides == nullptr) return true;
  int64_t expected = 1;
  for (int32_t i = tensor.ndim - 1; i >= 0; --i) {
    if (tensor.shape[i] != 1 && tensor.strides[i] != expected) {
      return IsEmpty(tensor);
    }
    expected *= tensor.shape[i];
  }
  return true;
}

}  // namespace tensorplug::dlpack
