#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_WATCHDOG_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_WATCHDOG_H_

#include <array>
#include <atomic>
#include <functional>
#include <memory>

#include "plugins/parallel/composite/scope.h"

namespace tp::parallel {

// Runs a job so that its caller can stop waiting for it, at a timeout or on
// Ctrl-C. Nothing can stop a component's hook, so the job runs on another
// thread while the caller watches a Deadline.
//
// When the deadline passes, the job is abandoned: the caller gets an error that
// names the components still at work, the job starts on no further component,
// and its thread ends when it returns. A stuck job holds a thread for good, so
// Run refuses with TP_UNAVAILABLE while too many abandoned jobs are unfinished.
class Watchdog {
 public:
  // Owns everything that it uses, since it may outlive the call.
  using Job = std::function<void(const Scope&)>;

  Watchdog() = default;
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // Rethrows the job's exception. `op` is for messages, and may be null.
  void Run(const TpContext* context, double timeout, const TpOp* op, Job job);

 private:
  class JobThread;

  std::unique_ptr<JobThread> TakeThread();
  void KeepThread(std::unique_ptr<JobThread> thread);

  // Threads kept for later jobs. They have no lock, since a fork could leave
  // one held.
  std::array<std::atomic<JobThread*>, 8> idle_{};
  // Each abandoned job holds a reference until it ends, so use_count() counts
  // them.
  const std::shared_ptr<const void> abandoned_jobs_ = std::make_shared<char>();
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_WATCHDOG_H_
