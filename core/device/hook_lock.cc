#include "core/device/hook_lock.h"

#include <memory>
#include <utility>

namespace tensorplug {
namespace {

// A deleter may release the next tensor of a chain of imports that is too long
// for the stack. Past this depth chores wait for the outermost one instead.
constexpr int kMaxNesting = 32;

// One variable, because each costs a call to find in a shared library.
thread_local struct {
  int locks_held = 0;
  int nesting = 0;
  Chore* put_off = nullptr;
} this_thread;

void RunAll(Chore* chores) {
  while (chores != nullptr) {
    Chore* chore = std::exchange(chores, chores->next);
    chore->run(chore);
  }
}

}  // namespace

void RunUnlocked(Chore* chore) {
  if (this_thread.locks_held > 0 || this_thread.nesting == kMaxNesting) {
    chore->next = std::exchange(this_thread.put_off, chore);
    return;
  }
  ++this_thread.nesting;
  chore->run(chore);
  while (this_thread.nesting == 1 && this_thread.put_off != nullptr) {
    RunAll(std::exchange(this_thread.put_off, nullptr));
  }
  --this_thread.nesting;
}

void HookLock::lock() {
  mutex_.lock();
  ++depth_;
  ++this_thread.locks_held;
}

bool HookLock::TryLock() {
  if (!mutex_.try_lock()) return false;
  ++depth_;
  ++this_thread.locks_held;
  return true;
}

void HookLock::unlock() {
  // A chore may be posted between the last look and the unlocking, by a thread
  // that then fails to get the lock; hence the look afterwards.
  bool outermost = false;
  do {
    outermost = depth_ == 1;
    if (outermost) RunAll(posted_.exchange(nullptr));
    --depth_;
    --this_thread.locks_held;
    mutex_.unlock();
  } while (outermost && posted_.load() != nullptr && TryLock());
  if (this_thread.locks_held == 0 && this_thread.nesting < kMaxNesting) {
    RunAll(std::exchange(this_thread.put_off, nullptr));
  }
}

void HookLock::Post(Chore* chore) {
  chore->next = posted_.load();
  while (!posted_.compare_exchange_weak(chore->next, chore)) {
  }
  if (TryLock()) unlock();
}

void HookLock::Reset() {
  if (mutex_.try_lock()) {
    mutex_.unlock();
    return;
  }
  std::construct_at(&mutex_);
  depth_ = 0;
}

}  // namespace tensorplug
