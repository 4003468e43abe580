#pragma once

#include <atomic>
#include <cstdint>

#include "core/base/context.h"
#include "core/base/status.h"

namespace tensorplug {

// A lock that may be held for long, and around the user's code. Threads get it
// in the order in which they came. A wait can be interrupted, and fails if it
// would never end because the holder waits, perhaps through other threads, for
// a lock of the caller's. In the child of a fork it is free, unless the thread
// that forked held it.
class TurnLock {
 public:
  bool IsMine() const;
  // These two are for a thread that does not hold it.
  bool TryLock();
  Status Lock(const Context& context);
  void Unlock();

 private:
  bool LeadsTo(uint64_t thread) const;

  std::atomic<uint64_t> holder_ = 0;  // A thread's number, or 0.
  std::atomic<int> waiters_ = 0;
};

}  // namespace tensorplug
