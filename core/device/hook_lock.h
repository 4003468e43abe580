// Runs the hooks of a device that is not thread-safe one at a time, while
// keeping two promises: releasing a tensor never waits, and a foreign deleter
// (which may want the Python GIL, say) runs under no lock of ours.

#ifndef TENSORPLUG_CORE_DEVICE_HOOK_LOCK_H_
#define TENSORPLUG_CORE_DEVICE_HOOK_LOCK_H_

#include <atomic>
#include <mutex>

namespace tensorplug {

// Work that is put off. It is its own list node, so that queueing cannot fail.
struct Chore {
  void (*run)(Chore* self) = nullptr;
  Chore* next = nullptr;
};

// Runs `chore` as soon as this thread holds no HookLock.
void RunUnlocked(Chore* chore);

// A recursive lock with a mailbox.
class HookLock {
 public:
  void lock();
  void unlock();

  // Runs `chore` under the lock: now if that is free, and otherwise when its
  // holder is done. The caller keeps the lock's device alive until this
  // returns.
  void Post(Chore* chore);

  // For the child of a fork, where the holder may no longer exist.
  void Reset();

 private:
  bool TryLock();

  std::recursive_mutex mutex_;
  int depth_ = 0;  // Guarded by mutex_.
  std::atomic<Chore*> posted_ = nullptr;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DEVICE_HOOK_LOCK_H_
