#include "core/execute/strided_import.h"

namespace tensorplug {
namespace {

// A GPU's allocations start at such an address, so rounding down to one does
// not leave the allocation.
constexpr uintptr_t kAllocationAlignment = 256;

uintptr_t AddressOf(const DLTensor& view) {
  return reinterpret_cast<uintptr_t>(view.data) + view.byte_offset;
}

}  // namespace

bool StridedImport::IsPossible(const DLTensor& view) {
  const DLDeviceType type = view.device.device_type;
  return (type == kDLCUDA || type == kDLROCM) &&
         !Contains(Ints(view.shape, view.ndim), 0) &&
         AddressOf(view) % (view.dtype.bits / 8) == 0;
}

StridedImport::StridedImport(DLTensor& view, int64_t& length)
    : view_{Dims(view.shape, view.shape + view.ndim), Dims(view.ndim), 0} {
  auto& [shape, strides, origin] = view_;
  int64_t lowest = 0;
  int64_t highest = 0;
  for (int64_t axis = view.ndim - 1, dense = 1; axis >= 0; --axis) {
    const bool given = view.strides != nullptr && shape[axis] > 1;
    strides[axis] = given ? view.strides[axis] : dense;
    dense *= shape[axis];
    (strides[axis] < 0 ? lowest : highest) += (shape[axis] - 1) * strides[axis];
  }
  const int64_t item = view.dtype.bits / 8;
  const uintptr_t start = (AddressOf(view) + lowest * item) /
                          kAllocationAlignment * kAllocationAlignment;
  origin = static_cast<int64_t>(AddressOf(view) - start) / item;
  length = origin + highest + 1;
  view = {reinterpret_cast<void*>(start), view.device, 1, view.dtype, &length};
}

StatusOr<TensorRef> StridedImport::Extract(const Context& context,
                                           Tensor& span) const {
  Context on_device(&context);
  on_device.fallback = TP_FALLBACK_FORBID;
  StatusOr<TensorRef> elements = tensorplug::Extract(on_device, span, view_);
  if (absl::IsFailedPrecondition(elements.status())) return Declined();
  return elements;
}

}  // namespace tensorplug
