#ifndef TENSORPLUG_PLUGINS_PARALLEL_WORKERS_H_
#define TENSORPLUG_PLUGINS_PARALLEL_WORKERS_H_

#include <atomic>
#include <cstddef>
#include <functional>

namespace tp::parallel {

// How many forks lie between this process and the one that loaded the plugin.
int ForkGeneration();

// The CPUs in this process's affinity mask.
int AvailableCpus();

// Persistent threads that share a batch of tasks with the caller. They start at
// the first batch, again after a fork, and sleep when idle.
class Workers {
 public:
  // A task is given its index, and must not throw.
  using Task = std::function<void(size_t)>;

  explicit Workers(size_t num_threads) : num_threads_(num_threads) {}
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  // Returns when all `count` tasks are done. A caller that finds the workers
  // busy with another's batch runs its own alone.
  void Run(size_t count, const Task& task);

 private:
  class Team;

  Team& CurrentTeam();

  const size_t num_threads_;
  std::atomic<Team*> team_ = nullptr;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_WORKERS_H_
