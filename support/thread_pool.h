#ifndef TENSORPLUG_SUPPORT_THREAD_POOL_H_
#define TENSORPLUG_SUPPORT_THREAD_POOL_H_

#include <atomic>
#include <cstdint>

namespace tp::support {

// Persistent threads that share a caller's work: the fine ranges of a kernel
// (RunRanges), or a few long tasks that may block (RunTasks). Both return when
// all of the work is done.
//
// There is no queue. A caller claims whichever workers are idle and works
// beside them. It never waits for a worker to become free or to wake, so calls
// may be concurrent or nested, and cannot block each other. A caller that gets
// no worker, perhaps because no thread can be started, does everything itself.
// So on a shared pool, no range or task may wait for another of the same call.
//
// Workers start when they are first claimed, and again in the child of a fork.
// After a job they spin briefly, and then sleep.
class ThreadPool {
 public:
  // `threads` counts the caller, and is at least 1.
  explicit ThreadPool(int threads) : threads_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  // No call may be in progress.
  ~ThreadPool();

  int threads() const { return threads_; }

  // Covers [0, count) with calls of `body(begin, end)`, on at most `threads`
  // threads. Every range starts at a multiple of `grain`. The caller spins
  // while the last ranges finish, so they should be short. After an exception
  // no further range starts, and the first exception is rethrown.
  template <typename Body>
  void RunRanges(int threads, int64_t count, int64_t grain, const Body& body) {
    Run(threads, count, grain, BodyRef(body), /*may_block=*/false);
  }

  // Calls `task(i)` for each `i` in [0, count), on at most `threads` threads.
  // Tasks are started one at a time and in order, and the caller sleeps if the
  // last ones take long. After an exception no further task starts, and the
  // exception of the lowest `i` is rethrown.
  template <typename Task>
  void RunTasks(int threads, int64_t count, const Task& task) {
    const auto body = [&](int64_t i, int64_t /*end*/) { task(i); };
    RunEach(threads, count, BodyRef(body));
  }

 private:
  // Borrows a callable that takes the bounds of a range.
  class BodyRef {
   public:
    template <typename F>
    explicit BodyRef(const F& f)
        : state_(&f), call_([](const void* state, int64_t begin, int64_t end) {
            (*static_cast<const F*>(state))(begin, end);
          }) {}
    void operator()(int64_t begin, int64_t end) const {
      call_(state_, begin, end);
    }

   private:
    const void* state_;
    void (*call_)(const void*, int64_t, int64_t);
  };

  struct Job;
  class Worker;
  struct WorkerSet;

  void Run(int threads, int64_t count, int64_t grain, BodyRef body,
           bool may_block);
  void RunEach(int threads, int64_t count, BodyRef body);
  WorkerSet& CurrentWorkers();

  const int threads_;
  std::atomic<WorkerSet*> workers_ = nullptr;
};

}  // namespace tp::support

#endif  // TENSORPLUG_SUPPORT_THREAD_POOL_H_
