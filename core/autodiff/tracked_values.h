#pragma once

#include <unordered_map>

#include "core/record/recorders.h"

namespace tensorplug {

// The values that a tape tracks, by id, each with the count of writes that its
// memory had when the tape saw it.
//
// A write through a view that no recorder saw being made changes other tensors,
// but does not give them new ids. Such a tensor still counts as tracked, and
// fails CheckCurrent, so a derivative that depends on it is an error, not
// wrong.
class TrackedValues {
 public:
  // The id of the tracked value that `tensor` is, or was before such a write.
  // Otherwise 0.
  uint64_t Find(const TpTensor* tensor) const;
  // Refuses a tensor that no longer has the value that Find gives.
  Status CheckCurrent(Tensor& tensor) const;
  // The id that it had when it was watched. If it never was, its own or 0.
  uint64_t FindSource(const Tensor& tensor) const;

  // Returns its id.
  uint64_t Track(Tensor& tensor) {
    versions_[tensor.id()] = tensor.version();
    return tensor.id();
  }
  void Watch(Tensor& tensor);
  // After a recorded write.
  void Update(Tensor& written);

 private:
  struct Held {
    TensorRef key;  // So that no other tensor gets its address.
    uint64_t id;
  };

  std::unordered_map<uint64_t, uint32_t> versions_;
  std::unordered_map<const Tensor*, Held> watched_;
  // By storage: the last tracked value that was written there.
  std::unordered_map<const Tensor*, Held> written_;
  size_t num_written_alive_ = 0;  // When it was last pruned.
};

// What the tapes of both modes share.
class TrackingTape : public Tape {
 public:
  bool Tracks(const Tensor& x) const final { return tracked_.Find(&x) != 0; }
  void RecordWrite(Tensor& written) final { tracked_.Update(written); }

 protected:
  // Calls Refresh so that this tape sees it, even if `context` does not name
  // it.
  Status RefreshUnder(const Context& context, Tensor& tensor);

  TrackedValues tracked_;
};

}  // namespace tensorplug
