// Runs the hooks of a device that is not thread-safe one at a time, while
// keeping two promises: releasing a tensor never waits, and a foreign deleter
// (which may want the Python GIL, say) runs under no lock of ours.

#pragma once

#include <atomic>
#include <mutex>

namespace tensorplug {

// Work to be done later. It is its own list node, so that queueing cannot fail.
struct DeferredTask {
  void (*run)(DeferredTask* self) = nullptr;
  DeferredTask* next = nullptr;
};

// Runs `task` as soon as this thread holds no HookLock.
void RunUnlocked(DeferredTask* task);

// A recursive lock to which other threads can hand tasks instead of waiting.
class HookLock {
 public:
  void lock();
  void unlock();

  // Runs `task` under the lock: now if that is free, and otherwise when its
  // holder is done. The caller keeps the lock's device alive until this
  // returns.
  void Post(DeferredTask* task);

  // For the child of a fork, where the holder may no longer exist.
  void Reset();

 private:
  bool TryLock();

  std::recursive_mutex mutex_;
  int depth_ = 0;  // Guarded by mutex_.
  std::atomic<DeferredTask*> posted_ = nullptr;
};

}  // namespace tensorplug
