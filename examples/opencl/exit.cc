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

// The main thread's thread_local objects are destroyed before all globals, so
// this gives it one that finishes the queues. Returns false until the main
// thread has called it.
bool InstallOnMainThread() {
  struct Finisher {
    ~Finisher() { FinishAll(); }
  };
  static std::atomic<bool> installed = false;
  if (!installed && gettid() == getpid()) {
    thread_local const Finisher finisher;
    installed = true;
  }
  return installed;
}

}  // namespace

FinishAtExit::FinishAtExit(cl_command_queue queue) : queue_(queue) {
  InstallOnMainThread();
  const std::lock_guard lock(TheQueues().mutex);
  TheQueues().open.insert(queue);
}

FinishAtExit::~FinishAtExit() {
  const std::lock_guard lock(TheQueues().mutex);
  TheQueues().open.erase(queue_);
}

void FinishAtExit::Launched(bool first) const {
  if (InstallOnMainThread() || !first) return;
  // An atexit handler runs only before the destructors of globals that are
  // older than it. So let the driver's compiler make its globals first.
  clFinish(queue_);
  std::atexit(FinishAll);
}

}  // namespace opencl
