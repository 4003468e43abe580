#include "exit.h"

#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <set>

namespace opencl {
namespace {

struct Queues {
  const pid_t process = getpid();
  std::mutex mutex;
  std::set<cl_command_queue> open;
};

void FinishAll();

// The handler is for a main thread that never came here. It runs before the
// globals that the driver has now, but after any that it makes later.
Queues& TheQueues() {
  static Queues* const queues = [] {
    auto* made = new Queues;
    std::atexit(FinishAll);
    return made;
  }();
  return *queues;
}

void FinishAll() {
  Queues& queues = TheQueues();
  if (getpid() != queues.process) return;  // A fork has no driver threads.
  const std::lock_guard lock(queues.mutex);
  for (cl_command_queue queue : queues.open) clFinish(queue);
}

// A thread's own variables go before all globals.
struct Finisher {
  ~Finisher() {
    if (gettid() == getpid()) FinishAll();
  }
};

}  // namespace

FinishAtExit::FinishAtExit(cl_command_queue queue) : queue_(queue) {
  Arm();
  const std::lock_guard lock(TheQueues().mutex);
  TheQueues().open.insert(queue);
}

FinishAtExit::~FinishAtExit() {
  const std::lock_guard lock(TheQueues().mutex);
  TheQueues().open.erase(queue_);
}

void FinishAtExit::Arm() { thread_local const Finisher finisher; }

}  // namespace opencl
