#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "core/autodiff/tracked_values.h"

namespace tensorplug {

// Forward mode: a tape that computes a tangent beside each value, at once, from
// the same derivatives that reverse mode uses. A tangent is freed with its
// value, or with the tape if that goes first.
class ForwardTape final : public TrackingTape {
 public:
  ~ForwardTape() override;

  Status Watch(const Context& context, Tensor& tensor, const Tensor& tangent);
  // Null if the tensor depends on nothing that is watched. The result is the
  // tape's own tensor, which must not be written to.
  StatusOr<TensorRef> Tangent(const Context& context, Tensor& tensor);

  Status Record(const Context& outer, const Call& call) override;

 private:
  struct Entry {
    // A failure to compute it is no error until someone asks for it.
    StatusOr<TensorRef> tangent;
    std::shared_ptr<void> next;  // What other tapes attached to the value.
  };

  StatusOr<TensorRef> TangentOf(const TpTensor* tensor) const;

  // By id. A result owns its entry, as its attachment. A watched tensor does
  // not, since other threads may be using it.
  std::unordered_map<uint64_t, std::weak_ptr<Entry>> tangents_;
  std::vector<std::shared_ptr<Entry>> of_watched_;
};

}  // namespace tensorplug
