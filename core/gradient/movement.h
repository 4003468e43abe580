// The derivatives of transfer, pack, unpack, shard and unshard.

#ifndef TENSORPLUG_CORE_GRADIENT_MOVEMENT_H_
#define TENSORPLUG_CORE_GRADIENT_MOVEMENT_H_

#include "core/gradient/pullback.h"

namespace tensorplug {

bool IsMovement(const Call& call);

// Whether the call or its derivative may tell a device's components apart, or
// mix them.
bool SeesComponents(const Call& call);

// PullBack, for a movement.
StatusOr<Tensors> MoveBack(const Context& context, const Call& call,
                           std::span<const TensorRef> results,
                           std::span<const TensorRef> cotangents,
                           std::span<const size_t> wanted, Replicas replicas);

// Moves tangents as the call moved its inputs. Null stands for zero.
StatusOr<Tensors> MoveAlong(const Context& context, const Call& call,
                            Tensors tangents);

// Divides a cotangent among the components at each level that `varies` has as
// replicated, so that it counts once there.
StatusOr<TensorRef> Shared(const Context& context, TensorRef cotangent,
                           uint32_t varies);

// Adds up the components' shares of a cotangent at those levels.
StatusOr<TensorRef> Whole(const Context& context, TensorRef cotangent,
                          uint32_t varies);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_GRADIENT_MOVEMENT_H_
