#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_DEADLINE_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_DEADLINE_H_

#include <chrono>
#include <functional>
#include <string>

#include "tensorplug/handles.hpp"

namespace tp::parallel {

using Clock = std::chrono::steady_clock;

// Ends a wait when the device's timeout has passed, or the user has pressed
// Ctrl-C. Make one as the wait begins, and call Check at least once in each
// kPollInterval.
class Deadline {
 public:
  static constexpr std::chrono::milliseconds kPollInterval{20};

  // `timeout` is in seconds, and 0 means no limit. A call that must finish has
  // none.
  Deadline(const TpContext* context, double timeout)
      : context_(context), timeout_(context->must_finish ? 0 : timeout) {}

  double timeout() const { return timeout_; }
  bool must_finish() const { return context_->must_finish; }

  // Throws TP_DEADLINE_EXCEEDED or TP_CANCELLED if the wait must end. Before
  // that it calls `abandon`, which lets go of the awaited work and returns its
  // name for the message.
  void Check(const std::function<std::string()>& abandon);

 private:
  const TpContext* const context_;
  const double timeout_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point last_poll_ = start_;  // Of TpContext.interrupted.
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_DEADLINE_H_
