#include "exit.h"

#include <unistd.h>

#include <atomic>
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

// Never destroyed, since it is used at exit.
Queues& TheQueues() {
  static auto* const queues = new Queues;
  return *queues;
}

void FinishAll() {
  Queues& queues = TheQueues();
  if (getpid() != queues.process) return;  // A fork has no driver threads.
  const std::lock_guard lock(queues.mutex);
  for (cl_command_queue queue : queues.open) clFinish(queue);
}

// The main thread's own variables go before all globals, so one of them waits.
// False if that thread has not come here yet.
bool ArmMainThread() {
  struct Finisher {
    ~Finisher() { FinishAll(); }
  };
  static std::atomic<bool> armed = false;
  if (!armed && gettid() == getpid()) {
    thread_local const Finisher finisher;
    armed = true;
  }
  return armed;
}

}  // namespace

FinishAtExit::FinishAtExit(cl_command_queue queue) : queue_(queue) {
  ArmMainThread();
  const std::lock_guard lock(TheQueues().mutex);
  TheQueues().open.insert(queue);
}

FinishAtExit::~FinishAtExit() {
  const std::lock_guard lock(TheQueues().mutex);
  TheQueues().open.erase(queue_);
}

void FinishAtExit::Launched(bool first) const {
  if (ArmMainThread() || !first) return;
  // A handler only runs before the globals that are older than itself, so the
  // compiler must first make those that it needs.
  clFinish(queue_);
  std::atexit(FinishAll);
}

}  // namespace opencl
