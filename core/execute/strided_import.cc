#include "core/execute/strided_import.h"

#include <algorithm>
#include <vector>

#include "core/execute/execute.h"
#include "core/execute/transfer.h"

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
    : shape_(view.shape, view.shape + view.ndim), strides_(shape_.size()) {
  int64_t lowest = 0;
  int64_t highest = 0;
  for (int64_t axis = view.ndim - 1, dense = 1; axis >= 0; --axis) {
    const bool given = view.strides != nullptr && shape_[axis] > 1;
    strides_[axis] = given ? view.strides[axis] : dense;
    dense *= shape_[axis];
    (strides_[axis] < 0 ? lowest : highest) +=
        (shape_[axis] - 1) * strides_[axis];
  }
  const int64_t item = view.dtype.bits / 8;
  const uintptr_t start = (AddressOf(view) + lowest * item) /
                          kAllocationAlignment * kAllocationAlignment;
  origin_ = static_cast<int64_t>(AddressOf(view) - start) / item;
  length = origin_ + highest + 1;
  view = {reinterpret_cast<void*>(start), view.device, 1, view.dtype, &length};
}

StatusOr<TensorRef> StridedImport::Extract(const Context& context,
                                           const Tensor& span) const {
  Context on_device(&context);
  on_device.fallback = TP_FALLBACK_FORBID;
  StatusOr<TensorRef> elements = Gather(on_device, span);
  if (absl::IsFailedPrecondition(elements.status())) return Declined();
  return elements;
}

StatusOr<TensorRef> StridedImport::Gather(const Context& context,
                                          const Tensor& span) const {
  Device& device = span.home();
  // The axes from the longest stride to the shortest, and their lengths.
  Dims order = AllAxes(std::ssize(shape_));
  std::ranges::sort(order, std::greater(),
                    [&](int64_t i) { return strides_[i]; });
  Dims stored(order.size());
  bool is_permuted = true;
  int64_t dense = 1;
  for (size_t i = order.size(); i-- > 0; dense *= stored[i]) {
    stored[i] = shape_[order[i]];
    is_permuted &= stored[i] == 1 || strides_[order[i]] == dense;
  }
  if (is_permuted) {
    const AxisRange range(0, origin_, kEnd);
    TP_ASSIGN_OR_RETURN(TensorRef x,
                        Compute<"slice">(context, device, {&span},
                                         {Ints(range.start), Ints(range.stop),
                                          Ints(range.step)}));
    TP_ASSIGN_OR_RETURN(
        x, Compute<"reshape">(context, device, {x.get()}, {Ints(stored)}));
    return Compute<"permute_dims">(context, device, {x.get()},
                                   {Ints(InverseOf(order))});
  }
  // Any other view takes an index for each element.
  TensorRef places = Tensor::Scalar(kInt64, &origin_);
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    Dims along(shape_.size(), 1);
    along[axis] = shape_[axis];
    std::vector<int64_t> steps(shape_[axis]);
    for (int64_t i = 0; i < shape_[axis]; ++i) steps[i] = i * strides_[axis];
    TP_ASSIGN_OR_RETURN(const TensorRef term,
                        Upload(context, device, kInt64, along, steps.data()));
    TP_ASSIGN_OR_RETURN(
        places, Compute<"add">(context, device, {places.get(), term.get()}));
  }
  return Compute<"take">(context, device, {&span, places.get()});
}

}  // namespace tensorplug
