// Moving tensors between the host and devices, and between devices.

#pragma once

#include "core/base/context.h"
#include "core/tensor/scalar.h"
#include "core/tensor/tensor.h"

namespace tensorplug {

// For Upload and Download, `host` is dense and row-major, and the caller has
// checked the dtype and the shape. Upload and Transfer narrow a 64-bit dtype
// that the device lacks.
StatusOr<TensorRef> Upload(const Context& context, Device& device,
                           DLDataType dtype, Ints shape, const void* host);
Status Download(const Context& context, const Tensor& tensor, void* host);

StatusOr<TensorRef> Transfer(const Context& context, Tensor& tensor,
                             Device& device, TpCopy copy = TP_COPY_IF_NEEDED);

// Whether it is laid out as a kernel's result is.
inline bool HasPlainLayout(const Tensor& tensor) {
  return tensor.offset == 0 && tensor.IsDense();
}

// A copy on the same device that can be donated.
StatusOr<TensorRef> Duplicate(const Context& context, Tensor& tensor);

// Runs on the host device, which alone knows the floats of 16 and 8 bits.
Status ConvertElement(const Context& context, DLDataType from, const void* in,
                      DLDataType to, void* out);
// A host scalar as an element of `dtype`, and as a 0-d tensor.
StatusOr<Element> ToElement(const Context& context, const Tensor& scalar,
                            DLDataType dtype);
StatusOr<TensorRef> PlaceScalar(const Context& context, const Tensor& scalar,
                                Device& device, DLDataType dtype);

// The address of element 0 of a tensor on a host device.
StatusOr<char*> HostAddress(const Context& context, const Tensor& tensor);

// Refuses a tensor whose components differ in shape.
Status CheckOneShape(const Tensor& tensor);

}  // namespace tensorplug
