#include "support/thread_pool.h"

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <vector>

#include "support/fork_count.h"
#include "support/wakeup.h"

namespace tp::support {

// One call of ThreadPool::Run. Lives on the caller's stack.
//
// Each thread starts on a share of its own, the same in every job, so it finds
// in its cache what it wrote in the op before. Then it helps with the others.
struct ThreadPool::Job {
  Job(BodyRef body, int64_t count, int64_t grain, int64_t threads)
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

  // Asks at once for the cache lines that a worker would otherwise wait for in
  // turn: its share, and the caller's variables, which follow on the stack and
  // which the body is likely to refer to.
  [[gnu::always_inline]] void Prefetch(int64_t first_share) const {
    constexpr uintptr_t kBytes = 768;
    __builtin_prefetch(&shares[first_share % shares.size()], 1);
    for (uintptr_t at = 0; at < kBytes; at += 64) {
      const uintptr_t address = reinterpret_cast<uintptr_t>(&body) + at;
      __builtin_prefetch(reinterpret_cast<const void*>(address));
    }
  }

  void Work(int64_t first_share) noexcept {
    try {
      for (int64_t i = 0; i < num_shares; ++i) {
        WorkOn(shares[(first_share + i) % num_shares]);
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
  BodyRef body;
  int64_t grain;
  int64_t threads;
  int64_t num_shares;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;
};

// One thread, and the mailbox through which callers claim it and learn that it
// has finished. A cache line can take 200 ns to reach another core, so a job
// moves as few of them as it can.
class alignas(64) ThreadPool::Worker {
 public:
  ~Worker() {
    if (!thread_.joinable()) return;
    Post(kStopped);
    thread_.join();
  }

  // Hands `job` to the worker if it is idle. The worker notifies `finished`,
  // which must be the same in every call, after each job.
  bool Offer(Job& job, int64_t first_share, Wakeup& finished) {
    uintptr_t state = kIdle;
    if (!mailbox_.compare_exchange_strong(state, kClaimed)) {
      if (state != kUnstarted ||
          !mailbox_.compare_exchange_strong(state, kClaimed)) {
        return false;
      }
      try {
        thread_ = std::thread([this, &finished] { Serve(finished); });
      } catch (const std::exception&) {
        mailbox_ = kUnstarted;
        return false;
      }
    }
    job_ = &job;
    first_share_ = first_share;
    Post(OfferOf(job));
    return true;
  }

  // Takes `job` back if the worker was offered it and has not begun.
  void Withdraw(const Job& job) {
    uintptr_t offer = OfferOf(job);
    if (mailbox_ == offer) mailbox_.compare_exchange_strong(offer, kIdle);
  }

  bool IsWorkingOn(const Job& job) const {
    return mailbox_ == OfferOf(job) + kBegun;
  }

 private:
  // Any greater value of the mailbox is the address of a job on offer, to which
  // the worker adds kBegun when it accepts.
  static constexpr uintptr_t kUnstarted = 0;
  static constexpr uintptr_t kIdle = 1;
  static constexpr uintptr_t kClaimed = 2;
  static constexpr uintptr_t kStopped = 3;
  static constexpr uintptr_t kBegun = 1;

  static uintptr_t OfferOf(const Job& job) {
    return reinterpret_cast<uintptr_t>(&job);
  }

  void Post(uintptr_t message) {
    mailbox_ = message;
    posted_.Notify();
  }

  void Serve(Wakeup& finished) {
    while (true) {
      uintptr_t message = kIdle;
      posted_.Await([&] { return (message = mailbox_) > kClaimed; });
      if (message == kStopped) return;
      if (!mailbox_.compare_exchange_strong(message, message + kBegun))
        continue;
      job_->Prefetch(first_share_);
      job_->Work(first_share_);
      mailbox_ = kIdle;  // From here on, the caller may destroy the job.
      finished.Notify();
    }
  }

  std::atomic<uintptr_t> mailbox_ = kUnstarted;
  // These two belong to whoever set the mailbox to kClaimed, and then to the
  // worker.
  Job* job_ = nullptr;
  int64_t first_share_ = 0;
  Wakeup posted_{Spin::kBusy};
  std::thread thread_;
};

// The workers of one process. The child of a fork abandons its parent's set.
struct ThreadPool::WorkerSet {
  explicit WorkerSet(int count) : workers(count) {}

  bool alive() const { return forks == ForkCount(); }

  const int forks = ForkCount();
  Wakeup finished{Spin::kBusy};  // Outlives the workers, which notify it.
  std::vector<Worker> workers;
};

ThreadPool::~ThreadPool() {
  const WorkerSet* set = workers_;
  if (set != nullptr && set->alive()) delete set;
}

ThreadPool::WorkerSet& ThreadPool::CurrentWorkers() {
  WorkerSet* set = workers_;
  if (set != nullptr && set->alive()) return *set;
  auto fresh = std::make_unique<WorkerSet>(threads_ - 1);
  return workers_.compare_exchange_strong(set, fresh.get()) ? *fresh.release()
                                                            : *set;
}

void ThreadPool::Run(int threads, int64_t count, int64_t grain, BodyRef body,
                     bool may_block) {
  WorkerSet* current = nullptr;
  try {
    current = &CurrentWorkers();
  } catch (const std::bad_alloc&) {
    return body(0, count);
  }
  WorkerSet& set = *current;
  std::vector<Worker>& workers = set.workers;
  Job job(body, count, grain, std::clamp<int64_t>(count / grain, 1, threads));
  size_t asked = 0;
  for (int64_t got = 1; got < job.threads && asked < workers.size(); ++asked) {
    if (workers[asked].Offer(job, got, set.finished)) ++got;
  }
  job.Work(0);
  for (size_t i = 0; i < asked; ++i) workers[i].Withdraw(job);
  const auto done = [&] {
    while (asked > 0 && !workers[asked - 1].IsWorkingOn(job)) --asked;
    return asked == 0;
  };
  if (may_block) {
    set.finished.Await(done);
  } else {
    // What remains is one short range on each worker.
    while (!SpinUntil(Spin::kBusy, done)) {
    }
  }
  if (job.error) std::rethrow_exception(job.error);
}

void ThreadPool::RunEach(int threads, int64_t count, BodyRef body) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;  // Guards the two below.
  int64_t first_failed = count;
  std::exception_ptr error;
  // Each thread gets one range, in which it takes tasks until none is left.
  const auto take_tasks = [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t i = next++; i < count; i = next++) {
      try {
        body(i, i + 1);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (i > first_failed) continue;
        first_failed = i;
        error = std::current_exception();
      }
    }
  };
  const int64_t used = std::min<int64_t>({threads, threads_, count});
  if (used > 1) {
    Run(threads, used, 1, BodyRef(take_tasks), /*may_block=*/true);
  } else {
    take_tasks(0, 1);
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace tp::support
