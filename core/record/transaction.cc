#include "core/record/transaction.h"

#include <mutex>
#include <utility>

namespace tensorplug {

Transaction::~Transaction() {
  for (size_t i = 0; i < states_.size(); ++i) {
    if (!states_[i].is_writer) continue;
    Variable& variable = *uses_[i].variable;
    if (!committed_) std::swap(variable.staged_, states_[i].previous);
    variable.is_open_ = --variable.writers_ > 0;
    if (states_[i].commits) {
      variable.hidden_.store(false, std::memory_order_release);
    }
  }
  delay_.reset();  // Releasing a value may run the user's deleter.
  for (State& state : states_) state.previous = {};
  ReleaseTurns();
}

void Transaction::ReleaseTurns() {
  // The first is the one that other calls wait for, so it goes last.
  for (size_t i = states_.size(); i-- > 0;) {
    if (std::exchange(states_[i].has_turn, false)) {
      uses_[i].variable->turn_.Unlock();
    }
  }
}

// It waits with no turn held, since the call that it waits for may be in a host
// call that needs another of these variables.
Status Transaction::TakeTurns(const Context& context) {
  for (size_t i = 0; i < uses_.size();) {
    Variable& variable = *uses_[i].variable;
    if (variable.turn_.IsMine()) {
      ++i;
      continue;
    }
    size_t next = i + 1;
    if (!variable.turn_.TryLock()) {
      ReleaseTurns();
      TP_RETURN_IF_ERROR(variable.turn_.Lock(context));
      next = 0;
    }
    states_[i].has_turn = true;
    variable.BeginTurn();
    i = next;
  }
  return OkStatus();
}

Status Transaction::Begin(const Context& context) {
  states_.resize(uses_.size());
  TP_RETURN_IF_ERROR(TakeTurns(context));
  for (size_t i = 0; i < uses_.size(); ++i) {
    if (!uses_[i].writes) continue;
    Variable& variable = *uses_[i].variable;
    if (variable.writers_ > 0 && !variable.is_open_) {
      return Fail(TP_FAILED_PRECONDITION,
                  "a program that writes the variable is running on this "
                  "thread, and would undo this write; return the value from "
                  "the host call instead");
    }
    states_[i].commits = ++variable.writers_ == 1;
    variable.is_open_ = open_;
    states_[i].is_writer = true;
    states_[i].previous = variable.staged_;
  }
  return OkStatus();
}

void Transaction::ReleaseUnwritten() {
  for (size_t i = 0; i < uses_.size(); ++i) {
    if (!uses_[i].writes && std::exchange(states_[i].has_turn, false)) {
      uses_[i].variable->turn_.Unlock();
    }
  }
}

void Transaction::Hide() {
  if (std::exchange(hidden_, true)) return;
  for (size_t i = 0; i < uses_.size(); ++i) {
    if (!states_[i].commits) continue;
    Variable& variable = *uses_[i].variable;
    // A child can use no other device's tensors, so it need not wait for those.
    if (!delay_ && (variable.device->flags & TP_DEVICE_FORK_SAFE) != 0) {
      delay_.emplace();
    }
    const std::lock_guard lock(variable.readers_lock_);
    variable.hidden_.store(true, std::memory_order_relaxed);
  }
}

void Transaction::Lose(Variable& variable, const Status& cause) {
  if (!MayOverwrite(variable)) return;
  Hide();
  variable.value_ = cause;
}

void Transaction::Commit() {
  Hide();
  committed_ = true;
  for (size_t i = 0; i < uses_.size(); ++i) {
    Variable& variable = *uses_[i].variable;
    if (!states_[i].commits || !variable.staged_) continue;
    if (variable.value_.ok()) states_[i].previous = *std::move(variable.value_);
    variable.varies_.store(variable.staged_->varies, std::memory_order_relaxed);
    variable.value_ = std::move(variable.staged_);
  }
}

}  // namespace tensorplug
