// Waiting for another thread: first by spinning, and then asleep.

#ifndef TENSORPLUG_SUPPORT_WAKEUP_H_
#define TENSORPLUG_SUPPORT_WAKEUP_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

namespace tp::support {

// Long enough to bridge the gap between two ops of an interpreted program.
// Waking a sleeper costs some fifty times as much as handing work to a spinning
// thread.
inline constexpr std::chrono::microseconds kSpinTime{200};

enum class Spin : uint8_t {
  // For threads that each have a CPU. Most of their waits are over in
  // microseconds, and a system call would prolong them.
  kBusy,
  // For a thread that may share its CPU with the thread that it waits for.
  kYielding,
};

// Tells the processor that this is a spin loop.
inline void PauseCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns true once `ready()` does, or false after kSpinTime.
template <typename Ready>
bool SpinUntil(Spin spin, const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  int tries = spin == Spin::kBusy ? 512 : 1;
  do {
    for (int i = 0; i < tries; ++i) {
      if (ready()) return true;
      PauseCpu();
    }
    if (spin == Spin::kBusy) tries = 64;
    std::this_thread::yield();  // The awaited thread may need this very CPU.
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Lets threads wait for a condition on sequentially consistent atomics. Whoever
// makes the condition true then calls Notify, which costs one load unless a
// waiter has gone to sleep.
//
// It must not be used in the child of a fork, where its lock may be held.
class Wakeup {
 public:
  explicit Wakeup(Spin spin) : spin_(spin) {}

  // A thread that is woken, and finds that `ready()` is false again, spins anew
  // before it sleeps: a worker that was too late for one job meets the next.
  template <typename Ready>
  void Await(const Ready& ready) {
    while (!SpinUntil(spin_, ready)) {
      std::unique_lock lock(mutex_);
      has_sleepers_ = true;
      wake_.wait(lock, [&] { return ready() || !has_sleepers_; });
    }
  }

  // Waits for about `limit` at most, and returns `ready()`.
  template <typename Ready>
  bool AwaitFor(std::chrono::steady_clock::duration limit, const Ready& ready) {
    if (SpinUntil(spin_, ready)) return true;
    std::unique_lock lock(mutex_);
    has_sleepers_ = true;
    wake_.wait_for(lock, limit, [&] { return ready() || !has_sleepers_; });
    return ready();
  }

  void Notify() {
    if (!has_sleepers_ || !has_sleepers_.exchange(false)) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

 private:
  const Spin spin_;
  std::atomic<bool> has_sleepers_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace tp::support

#endif  // TENSORPLUG_SUPPORT_WAKEUP_H_
