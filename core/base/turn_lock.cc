#include "core/base/turn_lock.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

namespace tensorplug {
namespace {

constexpr std::chrono::milliseconds kInterruptionPoll{20};

struct Waiter {
  uint64_t thread;
  const TurnLock* lock;
};

// The threads that wait for any TurnLock, in the order in which they came.
struct WaitingRoom {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Waiter> waiters;
};
WaitingRoom& waiting_room = *new WaitingRoom;

std::atomic<uint64_t> last_thread_number = 0;
// Threads whose numbers are at most this one did not survive the last fork,
// except for the thread that forked.
uint64_t last_before_fork = 0;
uint64_t thread_that_forked = 0;

uint64_t ThreadNumber() {
  thread_local uint64_t number = 0;
  if (number == 0) number = ++last_thread_number;
  return number;
}

[[maybe_unused]] const int turn_fork_handler =
    pthread_atfork(nullptr, nullptr, [] {
      thread_that_forked = ThreadNumber();
      last_before_fork = last_thread_number;
      std::construct_at(&waiting_room);
    });

}  // namespace

bool TurnLock::IsMine() const {
  const uint64_t holder = holder_.load(std::memory_order_relaxed);
  return holder != 0 && holder == ThreadNumber();
}

bool TurnLock::TryLock() {
  uint64_t holder = holder_;
  const bool free = holder == 0 || (holder <= last_before_fork &&
                                    holder != thread_that_forked);
  return free && holder_.compare_exchange_strong(holder, ThreadNumber());
}

// Whether `thread` holds this lock, or a lock that this lock's holder waits
// for, and so on. The caller holds the mutex of the waiting room.
bool TurnLock::LeadsTo(uint64_t thread) const {
  const std::vector<Waiter>& waiters = waiting_room.waiters;
  const TurnLock* lock = this;
  for (size_t hops = 0; hops <= waiters.size(); ++hops) {
    const uint64_t holder = lock->holder_;
    if (holder == thread) return true;
    const auto next = std::ranges::find(waiters, holder, &Waiter::thread);
    if (next == waiters.end()) break;
    lock = next->lock;
  }
  return false;
}

Status TurnLock::Lock(const Context& context) {
  const uint64_t self = ThreadNumber();
  std::vector<Waiter>& waiters = waiting_room.waiters;
  while (!TryLock()) {
    {
      std::unique_lock guard(waiting_room.mutex);
      if (LeadsTo(self)) {
        return Fail(TP_ABORTED,
                    "the variable is held by a program on another thread, "
                    "which waits for a variable that this thread's program "
                    "holds; return the value from the host call instead");
      }
      waiters.push_back({self, this});
      ++waiters_;
      const absl::Cleanup leave = [&] {
        --waiters_;
        std::erase_if(waiters, [&](Waiter x) { return x.thread == self; });
      };
      const auto is_ours = [&] { return holder_ == self || TryLock(); };
      do {
        if (waiting_room.changed.wait_for(guard, kInterruptionPoll, is_ours)) {
          return OkStatus();
        }
      } while (context.interrupted == nullptr);
    }
    // `interrupted` may run the user's code, so it is called only after this
    // thread has left the waiting room and released its mutex.
    if (context.interrupted()) {
      return Fail(TP_CANCELLED, "interrupted while waiting for a variable");
    }
  }
  return OkStatus();
}

void TurnLock::Unlock() {
  if (waiters_ == 0) {
    holder_ = 0;
    if (waiters_ == 0) [[likely]] {
      return;
    }
    const std::lock_guard guard(waiting_room.mutex);
    waiting_room.changed.notify_all();
    return;
  }
  // The lock goes straight to the first waiter. Otherwise a thread that runs
  // step after step would take it again, and starve the others.
  const std::lock_guard guard(waiting_room.mutex);
  const auto next =
      std::ranges::find(waiting_room.waiters, this, &Waiter::lock);
  holder_ = next != waiting_room.waiters.end() ? next->thread : 0;
  waiting_room.changed.notify_all();
}

}  // namespace tensorplug
