#include "plugins/parallel/composite/deadline.h"

#include <sstream>

namespace tp::parallel {

void Deadline::Check(const std::function<std::string()>& abandon) {
  const Clock::time_point now = Clock::now();
  if (timeout_ > 0 && now - start_ > std::chrono::duration<double>(timeout_)) {
    std::ostringstream message;
    message << "timed out after " << timeout_ << " s waiting for " << abandon();
    throw Error(TP_DEADLINE_EXCEEDED, message.str());
  }
  if (context_->interrupted == nullptr || now - last_poll_ < kPollInterval)
    return;
  last_poll_ = now;
  if (context_->interrupted()) {
    throw Error(TP_CANCELLED, "interrupted while waiting for " + abandon());
  }
}

}  // namespace tp::parallel
