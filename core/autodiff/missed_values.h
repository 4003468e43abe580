#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "core/tensor/tensor.h"
#include "tensorplug/runtime.h"

namespace tensorplug {

// The values that depend on what a tape watches through calls that it missed,
// as on another thread. The tape has no derivative for them. An entry goes some
// time after its tensor does, so a thread may run for long beside an open tape.
class MissedValues {
 public:
  TpTracking Find(Tensor& tensor) const;

  void AddResult(Tensor& result, TpTracking tracking);
  // Every tensor over the same memory is missed from now on.
  void AddWritten(Tensor& written, TpTracking tracking);
  // Forgets the tensors that are gone, and hands over those that only it holds.
  void Prune(Tensors& unused);

 private:
  struct Result {
    TpTracking tracking;
    // Lives as long as some tensor has the id. Empty if that is not known.
    std::optional<std::weak_ptr<void>> alive;
  };
  struct Written {
    TpTracking tracking = TP_UNTRACKED;
    TensorRef storage;  // So that no other tensor gets its address.
  };

  std::unordered_map<uint64_t, Result> results_;
  std::unordered_map<const Tensor*, Written> written_;
  // When each was last pruned.
  size_t num_results_alive_ = 0;
  size_t num_written_alive_ = 0;
};

}  // namespace tensorplug
