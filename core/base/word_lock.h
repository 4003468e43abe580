#pragma once

#include <atomic>
#include <cstdint>

#include "support/fork_count.h"

namespace tensorplug {

// A mutex of one word, for objects that are too many to be listed in a fork
// handler. It notes in which process it was taken, so the child of a fork finds
// it unlocked. It is not recursive.
class WordLock {
 public:
  // Returns true if the last holder was a thread that did not survive a fork.
  // What the lock guards may then be half changed.
  bool lock() {
    const uint32_t here = Here();
    while (true) {
      const uint32_t last = holder_.exchange(here, std::memory_order_acquire);
      if (last != here) return last != 0;
      holder_.wait(here, std::memory_order_relaxed);
    }
  }
  bool try_lock() {
    const uint32_t here = Here();
    return holder_.exchange(here, std::memory_order_acquire) != here;
  }
  void unlock() {
    holder_.store(0);
    holder_.notify_one();
  }

 private:
  static uint32_t Here() {
    return static_cast<uint32_t>(tp::support::ForkCount()) + 1;
  }

  std::atomic<uint32_t> holder_ = 0;
};

}  // namespace tensorplug
