// Which values a tape tracks, and whether they are still what it saw.

#ifndef TENSORPLUG_CORE_GRADIENT_LEDGER_H_
#define TENSORPLUG_CORE_GRADIENT_LEDGER_H_

#include <cstdint>
#include <unordered_map>

#include "core/record/recorder.h"

namespace tensorplug {

// A write through a view that no recorder saw being made changes other tensors
// and leaves them their ids. Such a tensor counts as tracked, so that a
// derivative that depends on it is an error rather than wrong.
class Ledger {
 public:
  // The tracked value that `tensor` is, or stands in for; otherwise 0.
  uint64_t Find(const TpTensor* tensor) const;
  // Of a tensor that Find knows: whether it is that value.
  Status CheckCurrent(Tensor& tensor) const;
  // Its value when it was watched, if it was; otherwise its own, or 0.
  uint64_t FindSource(const Tensor& tensor) const;

  void Track(Tensor& tensor) { versions_[tensor.id()] = tensor.version(); }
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
};

// Refresh, seen by `tape` even if `context` no longer names it.
Status RefreshUnder(const Context& context, Tape& tape, Tensor& tensor);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_GRADIENT_LEDGER_H_
