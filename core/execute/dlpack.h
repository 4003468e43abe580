// Exchanging tensors with other libraries, through the devices' DLPack hooks.

#pragma once

#include "core/base/context.h"
#include "core/tensor/tensor.h"
#include "interop/dlpack/managed.h"

namespace tensorplug {

// The device that imports memory of `where` when the caller names none.
StatusOr<Ref<Device>> DeviceFor(DLDevice where);

// `device` may be null.
StatusOr<TensorRef> Import(const Context& context, dlpack::Managed managed,
                           Device* device, TpCopy copy);

// With `legacy`, a read-only tensor is copied, since that struct has no flags.
StatusOr<dlpack::Managed> Export(const Context& context, Tensor& tensor,
                                 const TpExport& how, bool legacy);

// The tensor's memory as a tensor of `device`, which can address it. Declines
// if either device does.
StatusOr<TensorRef> Share(const Context& context, Tensor& tensor,
                          Device& device);

}  // namespace tensorplug
