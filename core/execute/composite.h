// The kernels of the internal ops that put tensors onto the components of a
// device and take them off. The rules in core/ops/movement.cc have checked the
// arguments.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

StatusOr<TensorRef> Pack(const Context& context, Device& device, Args parts);
StatusOr<Tensors> Unpack(const Context& context, const Tensor& tensor);

// For a bound call of `shard`. A device with the `shard` hook splits the tensor
// itself; for any other, the runtime does.
StatusOr<TensorRef> Shard(const Context& context, const Call& call);
StatusOr<TensorRef> Unshard(const Context& context, Tensor& tensor,
                            int64_t axis);

}  // namespace tensorplug
