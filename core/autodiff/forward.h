#pragma once

#include <unordered_map>

#include "core/autodiff/tracked_values.h"

namespace tensorplug {

// Forward mode: a tape that computes a tangent beside each value, at once, from
// the same derivatives that reverse mode uses.
class ForwardTape final : public Tape {
 public:
  Status Watch(const Context& context, Tensor& tensor, const Tensor& tangent);
  // Null if the tensor depends on nothing that is watched. The result is the
  // tape's own tensor, which must not be written to.
  StatusOr<TensorRef> Tangent(const Context& context, Tensor& tensor);

  bool Tracks(const Tensor& tensor) const override;
  Status Record(const Context& outer, const Call& call) override;
  void RecordWrite(Tensor& written) override { tracked_.Update(written); }

 private:
  StatusOr<TensorRef> TangentOf(const TpTensor* tensor) const;

  TrackedValues tracked_;
  std::unordered_map<uint64_t, TensorRef> tangents_;
  // Why a value has none. That is no error until someone asks for it.
  std::unordered_map<uint64_t, Status> failures_;
};

}  // namespace tensorplug
