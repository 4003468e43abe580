#include "plugins/parallel/mpi/failure_log.h"

#include <algorithm>
#include <string_view>

namespace tp::parallel {

FailureLog::State FailureLog::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

void FailureLog::Restore(const State& earlier) {
  const std::lock_guard lock(mutex_);
  state_ = earlier;
}

void FailureLog::Note(const char* message, bool after_rendezvous) noexcept {
  const std::lock_guard lock(mutex_);
  const uint64_t calls = calls_.calls() - calls_before_;
  state_.digest = MixHash(MixHash(state_.digest, rendezvous_), calls);
  if (state_.in_doubt || (after_rendezvous && calls == 0)) return;
  state_.in_doubt = true;
  const std::string_view text = message;
  size_t size = std::min(text.size(), state_.first_failure.size() - 1);
  while (size > 0 && (message[size] & 0xc0) == 0x80) --size;  // Within UTF-8.
  state_.first_failure = {};
  std::copy_n(message, size, state_.first_failure.begin());
}

void FailureLog::NoteRendezvous() {
  const std::lock_guard lock(mutex_);
  ++rendezvous_;
  calls_before_ = calls_.calls();
}

void FailureLog::Diverge(int rank) {
  const std::lock_guard lock(mutex_);
  state_.digest = MixHash(state_.digest, ~static_cast<uint64_t>(rank));
}

void FailureLog::Confirm(uint64_t digest) {
  const std::lock_guard lock(mutex_);
  if (state_.digest == digest) state_ = {digest};
}

void FailureLog::Reset() {
  const std::lock_guard lock(mutex_);
  state_ = {};
  rendezvous_ = 0;
  calls_before_ = calls_.calls();
}

}  // namespace tp::parallel
