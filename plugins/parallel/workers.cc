#include "plugins/parallel/workers.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "plugins/parallel/wakeup.h"

namespace tp::parallel {
namespace {

int generation = 0;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

int ForkGeneration() { return generation; }

int AvailableCpus() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

class Workers::Team {
 public:
  explicit Team(size_t num_threads) {
    threads_.reserve(num_threads);
    try {
      while (threads_.size() < num_threads) {
        threads_.emplace_back([this] { Serve(); });
      }
    } catch (const std::exception&) {
      return;  // The threads that did start, or the caller, do the work.
    }
  }

  ~Team() {
    stopping_ = true;
    posted_.Notify();
    for (std::thread& thread : threads_) thread.join();
  }

  // A team from before a fork has no threads, and its locks may be held.
  bool alive() const { return generation_ == generation; }

  bool TryRun(size_t count, const Task& task) {
    if (busy_.exchange(true)) return false;
    task_ = &task;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    posted_.Notify();
    Help();
    finished_.Await([this] { return unfinished_ == 0; });
    busy_ = false;
    return true;
  }

 private:
  void Serve() {
    while (!stopping_) {
      posted_.Await([this] { return unclaimed_ > 0 || stopping_; });
      Help();
    }
  }

  void Help() {
    for (size_t left = unclaimed_; left > 0; left = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      // The batch cannot end, so task_ and count_ stay, until this task does.
      (*task_)(count_ - left);
      if (--unfinished_ == 0) finished_.Notify();
    }
  }

  const int generation_ = generation;
  const Task* task_ = nullptr;
  size_t count_ = 0;
  std::atomic<size_t> unclaimed_ = 0;
  std::atomic<size_t> unfinished_ = 0;
  std::atomic<bool> busy_ = false;
  std::atomic<bool> stopping_ = false;
  Wakeup posted_;
  Wakeup finished_;
  std::vector<std::thread> threads_;
};

Workers::~Workers() {
  if (Team* team = team_; team != nullptr && team->alive()) delete team;
}

void Workers::Run(size_t count, const Task& task) {
  if (CurrentTeam().TryRun(count, task)) return;
  for (size_t i = 0; i < count; ++i) task(i);
}

Workers::Team& Workers::CurrentTeam() {
  Team* team = team_;
  if (team != nullptr && team->alive()) return *team;
  auto fresh = std::make_unique<Team>(num_threads_);
  return team_.compare_exchange_strong(team, fresh.get()) ? *fresh.release()
                                                          : *team;
}

}  // namespace tp::parallel
