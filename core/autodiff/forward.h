#pragma once

#include <unordered_map>

#include "core/autodiff/tracked_values.h"

namespace tensorplug {

// Forward mode: a tape that computes a tangent beside each value, at once, from
// the same derivatives that reverse mode uses.
class ForwardTape final : public TrackingTape {
 public:
  Status Watch(const Context& context, Tensor& tensor, const Tensor& tangent);
  // Null if the tensor depends on nothing that is watched. The result is the
  // tape's own tensor, which must not be written to.
  StatusOr<TensorRef> Tangent(const Context& context, Tensor& tensor);

  Status Record(const Context& outer, const Call& call) override;

 private:
  StatusOr<TensorRef> TangentOf(const TpTensor* tensor) const;

  // By id. A failure to compute one is no error until someone asks for it.
  std::unordered_map<uint64_t, StatusOr<TensorRef>> tangents_;
};

}  // namespace tensorplug
