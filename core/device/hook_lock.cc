#include "core/device/hook_lock.h"

#include <memory>
#include <utility>

namespace tensorplug {
namespace {

// A deleter may release another imported tensor, and so on. So that a long
// chain fits on the stack, tasks past this depth are left to the outermost one.
constexpr int kMaxNesting = 32;

// One struct, since finding a thread-local costs a call in a shared library.
thread_local struct {
  int locks_held = 0;
  int nesting = 0;
  DeferredTask* deferred = nullptr;
} this_thread;

void RunAll(DeferredTask* tasks) {
  while (tasks != nullptr) {
    DeferredTask* task = std::exchange(tasks, tasks->next);
    task->run(task);
  }
}

}  // namespace

void RunUnlocked(DeferredTask* task) {
  if (this_thread.locks_held > 0 || this_thread.nesting == kMaxNesting) {
    task->next = std::exchange(this_thread.deferred, task);
    return;
  }
  ++this_thread.nesting;
  task->run(task);
  while (this_thread.nesting == 1 && this_thread.deferred != nullptr) {
    RunAll(std::exchange(this_thread.deferred, nullptr));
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
  // Another thread may post a task after RunAll and before the mutex is
  // unlocked, and then fail to get the lock. So the list is checked again after
  // unlocking.
  bool outermost = false;
  do {
    outermost = depth_ == 1;
    if (outermost) RunAll(posted_.exchange(nullptr));
    --depth_;
    --this_thread.locks_held;
    mutex_.unlock();
  } while (outermost && posted_.load() != nullptr && TryLock());
  if (this_thread.locks_held == 0 && this_thread.nesting < kMaxNesting) {
    RunAll(std::exchange(this_thread.deferred, nullptr));
  }
}

void HookLock::Post(DeferredTask* task) {
  task->next = posted_.load();
  while (!posted_.compare_exchange_weak(task->next, task)) {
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
