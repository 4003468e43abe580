// Timeouts and interruptions. Nothing can stop a component's hook, so a caller
// that may have to give up leaves the work to another thread.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_WATCHDOG_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_WATCHDOG_H_

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "plugins/parallel/composite/scope.h"

namespace tp::parallel {

using Clock = std::chrono::steady_clock;

// Says when a call that began to wait at its construction must give up.
class Patience {
 public:
  static constexpr std::chrono::milliseconds kInterval{20};

  // A `timeout`, in seconds, of 0 is none.
  Patience(const TpContext* context, double timeout)
      : context_(context), timeout_(timeout) {}

  // Throws if it must, with what `give_up` says that it waited for.
  void Check(const std::function<std::string()>& give_up);

 private:
  const TpContext* const context_;
  const double timeout_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point asked_ = start_;
};

class Watchdog {
 public:
  // Owns everything that it uses, since it may outlive the call.
  using Job = std::function<void(const Scope&)>;

  Watchdog() = default;
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // Runs `job` on another thread and passes on its error. If the wait is given
  // up, the job starts on no further component, and its thread ends with it.
  // Refuses while too many such threads are left.
  void Run(const TpContext* context, double timeout, const TpOp* op, Job job);

 private:
  class Helper;

  std::unique_ptr<Helper> Hire();
  void Keep(std::unique_ptr<Helper> helper);

  // No lock, which a fork could leave held.
  std::array<std::atomic<Helper*>, 8> idle_{};
  // Each job that was given up holds a reference until it ends.
  const std::shared_ptr<const void> stragglers_ = std::make_shared<char>();
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_WATCHDOG_H_
