#ifndef TENSORPLUG_PLUGINS_PARALLEL_WAKEUP_H_
#define TENSORPLUG_PLUGINS_PARALLEL_WAKEUP_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace tp::parallel {

using Clock = std::chrono::steady_clock;

// Waking a thread takes some 15 us, and a model's ops follow each other sooner
// than this.
inline constexpr std::chrono::microseconds kSpinTime(200);

// Lets threads wait for a condition on atomics, spinning before they sleep.
class Wakeup {
 public:
  template <typename Condition>
  void Await(Condition condition) {
    if (Spin(condition)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, condition);
    --sleepers_;
  }

  // False if the condition still fails after about that long.
  template <typename Condition>
  bool AwaitFor(Clock::duration patience, Condition condition) {
    if (Spin(condition)) return true;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    const bool met = wake_.wait_for(lock, patience, condition);
    --sleepers_;
    return met;
  }

  // Call after making the condition true.
  void Notify() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

 private:
  template <typename Condition>
  static bool Spin(Condition& condition) {
    const auto deadline = Clock::now() + kSpinTime;
    while (!condition()) {
      if (Clock::now() > deadline) return false;
      std::this_thread::yield();
    }
    return true;
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<int> sleepers_ = 0;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_WAKEUP_H_
