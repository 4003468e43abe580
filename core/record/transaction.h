#pragma once

#include <optional>

#include "core/base/fork_delay.h"
#include "core/record/variable.h"

namespace tensorplug {

// One call's use of some variables. Its writes take effect together at Commit,
// or not at all.
//
// It holds each variable's turn, so calls that share a variable run one after
// another. Until Hide, other threads and the child of a fork read the old
// values without waiting, while this thread reads what it has staged.
//
// A transaction may begin inside another on the same thread, as from a host
// call. It may write a variable that the other writes only if that one is open,
// and the write then becomes the other's. A write to a variable that the other
// only reads is its own to commit.
class Transaction {
 public:
  struct Use {
    Variable* variable;
    bool writes;
  };

  // All transactions list their variables in one order, and each only once.
  explicit Transaction(std::span<const Use> uses, bool open = false)
      : uses_(uses), open_(open) {}
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  // Waits for the turn of every variable.
  Status Begin(const Context& context);
  // For once the values are read: gives up those that it does not write.
  void ReleaseUnwritten();

  // Whether the call may overwrite the value of a variable that it writes.
  static bool MayOverwrite(const Variable& variable) {
    return variable.writers_ == 1;
  }
  // Comes before a value is overwritten. From then on readers and forks wait.
  void Hide();

  // These two are for a variable that it writes. Nothing else may be able to
  // write to `value`.
  static void Stage(Variable& variable, TensorRef value) {
    variable.staged_ = std::move(value);
  }
  // For a call that failed after it overwrote the value.
  void Lose(Variable& variable, const Status& cause);

  void Commit();

 private:
  struct State {
    bool has_turn = false;  // Rather than an outer transaction.
    bool is_writer = false;
    bool commits = false;  // It is the outermost writer.
    // What an outer transaction had staged. After Commit, the old value.
    TensorRef previous;
  };

  Status TakeTurns(const Context& context);
  void ReleaseTurns();

  const std::span<const Use> uses_;
  const bool open_;
  bool hidden_ = false;
  bool committed_ = false;
  absl::InlinedVector<State, 32> states_;  // By use.
  std::optional<ForkDelay> delay_;
};

}  // namespace tensorplug
