// Forward mode: a tape that computes a tangent beside each value.

#ifndef TENSORPLUG_CORE_GRADIENT_FORWARD_H_
#define TENSORPLUG_CORE_GRADIENT_FORWARD_H_

#include <span>
#include <unordered_map>

#include "core/gradient/ledger.h"
#include "core/record/recorder.h"

namespace tensorplug {

class ForwardTape final : public Tape {
 public:
  Status Watch(const Context& context, Tensor& tensor, const Tensor& tangent);
  // Null if the tensor depends on nothing that is watched. The tape goes on
  // using the result.
  StatusOr<TensorRef> Tangent(const Context& context, Tensor& tensor);

  bool Tracks(const Tensor& tensor) const override;
  Status Record(const Context& outer, const Call& call,
                std::span<const TensorRef> results) override;
  Status RecordRead(const Context& outer, Variable& variable,
                    Tensor& value) override;
  void RecordWrite(Tensor& written) override;

 private:
  StatusOr<TensorRef> Held(const TpTensor* tensor) const;

  Ledger ledger_;
  std::unordered_map<uint64_t, TensorRef> tangents_;
  // Why a value has none. That is no error until someone asks for it.
  std::unordered_map<uint64_t, Status> failures_;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_GRADIENT_FORWARD_H_
