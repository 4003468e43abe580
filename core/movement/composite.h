// Tensors that have one part on each component of a composite device.

#ifndef TENSORPLUG_CORE_MOVEMENT_COMPOSITE_H_
#define TENSORPLUG_CORE_MOVEMENT_COMPOSITE_H_

#include <span>
#include <vector>

#include "core/base/context.h"
#include "core/tensor/tensor.h"
#include "core/tensor/type.h"

namespace tensorplug {

StatusOr<TensorRef> Pack(const Context& context, Device& device, Args parts);
StatusOr<Tensors> Unpack(const Context& context, const Tensor& tensor);

StatusOr<TensorRef> Shard(const Context& context, Tensor& tensor,
                          Device& device, int64_t axis);
StatusOr<TensorRef> Unshard(const Context& context, Tensor& tensor,
                            int64_t axis);

// The types of their results, after the same checks but without any data. A
// dimension that is unknown here may be known in the result.
StatusOr<Type> PackedType(Device& device, Args parts);
StatusOr<std::vector<Type>> UnpackedTypes(const Tensor& tensor);
StatusOr<Type> ShardedType(const Tensor& tensor, Device& device, int64_t axis);
StatusOr<Type> UnshardedType(const Tensor& tensor, int64_t axis);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_MOVEMENT_COMPOSITE_H_
