#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "core/autodiff/missed_values.h"
#include "core/record/recorders.h"

namespace tensorplug {

// The values that a tape tracks, by id, each with the count of writes that its
// memory had when the tape saw it.
//
// A write through a view that no recorder saw being made changes other tensors,
// but does not give them new ids. Such a tensor still counts as tracked, and
// fails CheckCurrent, so a derivative that depends on it is an error, not
// wrong.
//
// Any thread may call Tracking and Miss. The rest is for the tape's own thread.
class TrackedValues {
 public:
  // The id of every value that came from a call which the tape missed.
  static constexpr uint64_t kMissed = UINT64_MAX;
  // For a derivative that goes through such a value.
  static Status MissedError();

  // The id of the tracked value that `tensor` is, or was before such a write.
  // Otherwise kMissed or 0.
  uint64_t Find(const TpTensor* tensor) const;
  // Refuses a tensor that no longer has the value that Find gives.
  Status CheckCurrent(Tensor& tensor) const;
  // For a watched tensor, the id that it had when it was watched. For any other
  // tensor, its id if it is tracked, and otherwise 0.
  uint64_t FindSource(const Tensor& tensor) const;

  // Returns its id.
  uint64_t Track(Tensor& tensor);
  void Watch(Tensor& tensor);
  // After a recorded write.
  void Update(Tensor& written);
  void Clear();

  TpTracking Tracking(Tensor& tensor) const;
  // For a call that the tape did not see, and that also read these watched
  // variables. `written` and entries of the lists may be null.
  void Miss(Args inputs, std::span<const TpVariable* const> variables,
            Tensor* written, Args results);
  // Whether a missed call used a tracked tensor, or one of these variables.
  bool MissedAny(std::span<TpVariable* const> variables) const;

 private:
  struct Held {
    TensorRef key;  // So that no other tensor gets its address.
    uint64_t id;
  };

  uint64_t FindRecorded(Tensor& tensor) const;
  TpTracking RecordedTracking(Tensor& tensor) const;

  // Held to change any field. Only the tape's thread changes the next four, so
  // it reads those without the lock. No tensor is freed under the lock, since
  // another library's deleter may wait for a thread that wants it.
  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, uint32_t> versions_;
  std::unordered_map<const Tensor*, Held> watched_;
  // By storage: the last tracked value that was written there.
  std::unordered_map<const Tensor*, Held> written_;
  size_t num_written_alive_ = 0;  // When it was last pruned.

  std::atomic<bool> has_missed_ = false;
  MissedValues missed_;
  bool missed_a_tensor_ = false;
  std::unordered_set<const TpVariable*> missed_variables_;
};

// What the tapes of both modes share.
class TrackingTape : public Tape {
 public:
  bool Tracks(const Tensor& x) const final { return tracked_.Find(&x) != 0; }
  void RecordWrite(Tensor& written) final { tracked_.Update(written); }
  virtual bool WatchesVariables() const { return false; }
  TrackedValues& tracked() { return tracked_; }

 protected:
  // Calls Refresh so that this tape sees it, even if `context` does not name
  // it. Refuses a tensor that came from a missed call.
  Status RefreshUnder(const Context& context, Tensor& tensor);

  TrackedValues tracked_;
};

}  // namespace tensorplug
