#include "plugins/cpu/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "hwy/cache_control.h"

namespace tp::cpu {
namespace {

// Bridges the gap between two ops of an interpreted program. Waking a sleeper
// costs some fifty times as much as handing work to a spinning thread.
constexpr std::chrono::microseconds kSpinTime{200};

// Raised in the child of each fork.
std::atomic<int> fork_count = 0;

// Spins until `ready` or for kSpinTime, and says which.
template <typename Ready>
bool SpinUntil(const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  // Most waits are over in microseconds, and a system call would prolong them.
  int spins = 512;
  do {
    for (int i = std::exchange(spins, 64); i > 0; --i) {
      if (ready()) return true;
      hwy::Pause();
    }
    std::this_thread::yield();  // The awaited thread may need this very CPU.
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// One call of ThreadPool::Run. Lives on the caller's stack.
//
// Each thread starts on a share of its own, the same in every job, so it finds
// in its cache what it wrote in the op before. Then it helps with the others.
struct Job {
  Job(ThreadPool::Body body, int64_t count, int64_t grain, int64_t threads)
      : body(body),
        grain(grain),
        threads(threads),
        num_shares(std::min<int64_t>(threads, shares.size())) {
    const int64_t grains = (count + grain - 1) / grain;
    const auto start = [&](int64_t i) {
      return std::min(
          count,
          (grains / num_shares * i + std::min(i, grains % num_shares)) * grain);
    };
    for (int64_t i = 0; i < num_shares; ++i) {
      shares[i].next.store(start(i), std::memory_order_relaxed);
      shares[i].end = start(i + 1);
    }
  }

  void Work(int64_t seat) noexcept {
    try {
      for (int64_t i = 0; i < num_shares; ++i) {
        WorkOn(shares[(seat + i) % num_shares]);
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
      for (int64_t i = 0; i < num_shares; ++i) shares[i].next = shares[i].end;
    }
  }

  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  // Takes ranges until none is left. They shrink as the work runs out, so that
  // there are few of them and yet the threads finish together.
  void WorkOn(Share& share) const {
    const int64_t parts = 1 + (threads + num_shares - 1) / num_shares;
    int64_t begin = share.next.load(std::memory_order_relaxed);
    while (begin < share.end) {
      const int64_t grains = (share.end - begin) / grain / parts;
      const int64_t end =
          std::min(share.end, begin + std::max<int64_t>(grains, 1) * grain);
      if (!share.next.compare_exchange_weak(begin, end)) continue;
      body(begin, end);
      begin = share.next.load(std::memory_order_relaxed);
    }
  }

  std::array<Share, 32> shares;  // Further threads double up.
  ThreadPool::Body body;
  int64_t grain;
  int64_t threads;
  int64_t num_shares;
  std::atomic<int> workers = 0;  // Those that may still touch this job.
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;
};

class alignas(64) Worker {
 public:
  ~Worker() {
    if (!thread_.joinable()) return;
    Post(kStopped);
    thread_.join();
  }

  // Hands `job` to the worker if it is idle.
  bool Offer(Job& job, int64_t seat) {
    uintptr_t state = mailbox_.load(std::memory_order_relaxed);
    if (state != kIdle && state != kUnstarted) return false;
    if (!mailbox_.compare_exchange_strong(state, kBusy)) return false;
    if (state == kUnstarted) {
      try {
        thread_ = std::thread(&Worker::Serve, this);
      } catch (const std::exception&) {
        mailbox_ = kUnstarted;
        return false;
      }
    }
    ++job.workers;
    job_ = &job;
    seat_ = seat;
    Post(reinterpret_cast<uintptr_t>(&job));
    return true;
  }

  // Takes `job` back if the worker was offered it and has not begun.
  void Withdraw(Job& job) {
    auto offer = reinterpret_cast<uintptr_t>(&job);
    if (mailbox_.compare_exchange_strong(offer, kIdle)) --job.workers;
  }

 private:
  // Any greater value of the mailbox is the address of a job on offer.
  static constexpr uintptr_t kUnstarted = 0;
  static constexpr uintptr_t kIdle = 1;
  static constexpr uintptr_t kBusy = 2;
  static constexpr uintptr_t kStopped = 3;

  void Post(uintptr_t message) {
    mailbox_ = message;
    if (asleep_.exchange(false)) {
      const std::lock_guard lock(mutex_);
      wake_.notify_one();
    }
  }

  void Serve() {
    uintptr_t message = kIdle;
    const auto has_mail = [&] { return (message = mailbox_) > kBusy; };
    while (true) {
      if (!SpinUntil(has_mail)) {
        std::unique_lock lock(mutex_);
        asleep_ = true;
        // Woken too late for one job, it spins for the next.
        wake_.wait(lock, [&] { return has_mail() || !asleep_; });
        asleep_ = false;
        continue;
      }
      if (message == kStopped) return;
      if (!mailbox_.compare_exchange_strong(message, kBusy)) continue;
      Job& job = *job_;
      job.Work(seat_);
      mailbox_ = kIdle;
      --job.workers;
    }
  }

  std::atomic<uintptr_t> mailbox_ = kUnstarted;
  Job* job_ = nullptr;  // Belongs to whoever set the mailbox to kBusy.
  int64_t seat_ = 0;    // Likewise.
  std::atomic<bool> asleep_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::thread thread_;
};

}  // namespace

int AvailableCpus() {
  std::array<cpu_set_t, 8> mask{};  // The kernel refuses one that is too short.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return std::max(CPU_COUNT_S(sizeof mask, mask.data()), 1);
}

// The workers of one process. In the child of a fork their threads are gone and
// their locks may be held, so the crew is abandoned rather than destroyed.
struct ThreadPool::Crew {
  int forks;
  std::vector<Worker> workers;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
}

ThreadPool::~ThreadPool() {
  const Crew* crew = crew_;
  if (crew != nullptr && crew->forks == fork_count) delete crew;
}

ThreadPool::Crew& ThreadPool::CurrentCrew() {
  Crew* crew = crew_;
  if (crew != nullptr && crew->forks == fork_count) return *crew;
  auto fresh = std::make_unique<Crew>();
  fresh->forks = fork_count;
  fresh->workers = std::vector<Worker>(threads_ - 1);
  return crew_.compare_exchange_strong(crew, fresh.get()) ? *fresh.release()
                                                          : *crew;
}

void ThreadPool::Run(int threads, int64_t count, int64_t grain, Body body) {
  std::vector<Worker>& workers = CurrentCrew().workers;
  Job job(body, count, grain, std::clamp<int64_t>(count / grain, 1, threads));
  size_t asked = 0;
  for (int64_t got = 1; got < job.threads && asked < workers.size(); ++asked) {
    if (workers[asked].Offer(job, got)) ++got;
  }
  job.Work(0);
  for (size_t i = 0; i < asked; ++i) workers[i].Withdraw(job);
  // What remains is one short range on each worker.
  while (!SpinUntil([&] { return job.workers == 0; })) {
  }
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace tp::cpu
