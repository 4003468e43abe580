// The derivative of one call, from the cotangents of its results to those of
// its inputs. Both modes are made of this.

#pragma once

#include "core/ops/backward.h"

namespace tensorplug {

bool HasDifferentiableResult(const Call& call);
Status CheckDifferentiable(const Tensor& tensor);

// Whether the call's results can vary smoothly with input `i`.
bool DependsOn(const Call& call, size_t i);
bool DependsOn(const Op& op, size_t i);

// Which values PullBack reads, given how many inputs are wanted and whether
// input `i` is among them.
bool ReadsInput(const Call& call, size_t i, bool is_wanted, size_t num_wanted);
bool ReadsResults(const Call& call);

// Whether the op or its derivative may tell the device's components apart.
inline bool SeesComponents(const Op& op, const Device& device) {
  return (op.flags & TP_OP_COLLECTIVE) != 0 && device.composite();
}

// Gives the cotangent of each wanted input, with the input's type, or null for
// zero. The call has its results.
StatusOr<Tensors> PullBack(const Context& context, const Call& call,
                           const BackwardRequest& request);

// A scope for ops on the device of a tensor, outside any call.
Scope ScopeOn(const Context& context, const Tensor& tensor);

StatusOr<TensorRef> ZerosLike(const Context& context, const Tensor& tensor);

// `tensor`, or a copy if another tensor may share its memory.
StatusOr<TensorRef> Unshared(const Context& context, TensorRef tensor);

// Checks that a caller's tangent or cotangent fits `value`, and gives it that
// dtype.
StatusOr<TensorRef> Fitted(const Context& context, const Tensor& given,
                           const Tensor& value);

}  // namespace tensorplug
