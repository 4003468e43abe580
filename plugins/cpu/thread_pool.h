// The threads that large kernels are spread over.

#ifndef PLUGINS_CPU_THREAD_POOL_H_
#define PLUGINS_CPU_THREAD_POOL_H_

#include <atomic>
#include <cstdint>

namespace tp::cpu {

// The number of CPUs in this thread's affinity mask.
int AvailableCpus();

// A caller claims whichever workers are idle and works beside them. It never
// waits for one to become free or to wake, so callers cannot block each other,
// and one that gets no worker does everything itself.
//
// Workers start when first claimed, and again in the child of a fork.
class ThreadPool {
 public:
  // Borrows a callable that takes the bounds of a range.
  class Body {
   public:
    template <typename F>
    explicit Body(const F& f)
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

  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  // Covers [0, count) with calls of `body`, on at most `threads` threads. Every
  // range starts at a multiple of `grain`. Rethrows the first exception.
  void Run(int threads, int64_t count, int64_t grain, Body body);

 private:
  struct Crew;
  Crew& CurrentCrew();

  const int threads_;
  std::atomic<Crew*> crew_ = nullptr;
};

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_THREAD_POOL_H_
