// The derivative of one call, from the cotangents of its results to those of
// its inputs. Both modes are made of this.

#ifndef TENSORPLUG_CORE_GRADIENT_PULLBACK_H_
#define TENSORPLUG_CORE_GRADIENT_PULLBACK_H_

#include <span>

#include "core/ops/expr.h"
#include "core/record/actions.h"

namespace tensorplug {

constexpr bool IsDifferentiable(DLDataType dtype) {
  return (CategoryOf(dtype) & kInexact) != 0;
}
bool AnyDifferentiable(std::span<const TensorRef> tensors);
Status CheckDifferentiable(const Tensor& tensor);

// Whether the call's results can vary smoothly with input `i`.
bool DependsOn(const Call& call, size_t i);

// Which values PullBack reads, given how many inputs are wanted and whether
// input `i` is among them.
bool ReadsInput(const Call& call, size_t i, bool is_wanted, size_t num_wanted);
bool ReadsResults(const Call& call);

// What the cotangent of a tensor on a composite device means.
enum class Replicas {
  // Each component has the cotangent of its own part, so that of a replicated
  // value is their sum.
  kApart,
  // Nothing differs between the components, and each has the whole cotangent.
  // It gives the same gradients without a collective.
  kAsOne,
};

// Gives the cotangent of each input in `wanted`, in that order and with the
// input's type. Null stands for zero, there and in `cotangents`.
StatusOr<Tensors> PullBack(const Context& context, const Call& call,
                           std::span<const TensorRef> results,
                           std::span<const TensorRef> cotangents,
                           std::span<const size_t> wanted, Replicas replicas);

// A scope for ops on one device, outside any call.
class OnDeviceOf {
 public:
  OnDeviceOf(const Context& context, const Tensor& tensor);
  const Scope* operator->() const { return &scope_; }
  Expr operator()(const TpTensor* tensor) const {
    return {scope_, TensorRef(Tensor::From(tensor))};
  }

 private:
  Call call_;
  Scope scope_;
};

StatusOr<TensorRef> ZerosLike(const Context& context, const Tensor& tensor);

// `tensor`, or a copy if a write to it could reach or come from another.
StatusOr<TensorRef> Unshared(const Context& context, TensorRef tensor);

// Checks that a caller's tangent or cotangent fits `value`, and gives it that
// dtype.
StatusOr<TensorRef> Fitted(const Context& context, const Tensor& given,
                           const Tensor& value);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_GRADIENT_PULLBACK_H_
