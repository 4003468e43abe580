#include "core/device/hook_lock.h"

#include <memory>
#include <utility>

namespace tensorplug {
namespace {

thread_local int locks_held = 0;
thread_local Chore* after_unlock = nullptr;

// A deleter may release the next tensor of a chain of imports that is too long
// for the stack. Past this depth chores wait for the outermost one instead.
constexpr int kMaxNesting = 32;
thread_local int nesting = 0;

void RunAll(Chore* chores) {
  while (chores != nullptr) {
    Chore* chore = std::exchange(chores, chores->next);
    chore->run(chore);
  }
}

}  // namespace

void RunUnlocked(Chore* chore) {
  if (locks_held > 0 || nesting == kMaxNesting) {
    chore->next = std::exchange(after_unlock, chore);
    return;
  }
  ++nesting;
  chore->run(chore);
  while (nesting == 1 && after_unlock != nullptr) {
    RunAll(std::exchange(after_unlock, nullptr));
  }
  --nesting;
}

void HookLock::lock() {
  mutex_.lock();
  ++depth_;
  ++locks_held;
}

bool HookLock::TryLock() {
  if (!mutex_.try_lock()) return false;
  ++depth_;
  ++locks_held;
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
    --locks_held;
    mutex_.unlock();
  } while (outermost && posted_.load() != nullptr && TryLock());
  if (locks_held == 0 && nesting < kMaxNesting) {
    RunAll(std::exchange(after_unlock, nullptr));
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
