// Leaves a failed run's arguments as they were.
//
// XLA cannot stop a program that finds a bad index, and the arguments that its
// results replace are donated to it. So each such result takes the elements of
// its argument if a requirement was broken, and the host gives the buffer back.

#pragma once

#include <functional>
#include <vector>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {

// Most results simply select between the old and the new elements, in the loop
// that computes the new ones. But some are a chain of small writes to their
// argument, as a key-value cache is, and selecting would copy the whole of
// those. So the checks come first, and the writes are skipped if a check has
// failed. If a check depends on what is written, the writes instead save the
// old elements, and are undone at the end. A chain may include reshapes and
// transposes that together move no element, so that undoing them is harmless
// after a run that succeeded.
class Rollback {
 public:
  explicit Rollback(const TpProgram& program);

  // Whether a value is a write of a chain, or is computed from one. Lower the
  // other nodes first, and then make every check that needs only those.
  bool FollowsWrite(int32_t value) const { return follows_write_[value]; }

  // As Apply, with any write of a chain made safe.
  Value Lower(const TpNode& node, Node call);

  // The program's results, once all of `values` are lowered.
  Values Results(Builder& builder, const Values& values) const;

 private:
  // Takes a node's result, and gives a value with the type of its input 0.
  using Undo = std::function<Value(const Value& result, const Value& failed)>;

  void FindChains();
  static Undo PrepareUndo(std::string_view op, Node& call);

  const TpProgram& program_;
  bool can_fail_ = false;
  bool checks_come_first_ = true;
  // By value: the result whose chain it is part of, or TP_NO_VALUE.
  std::vector<int32_t> chains_;
  std::vector<bool> follows_write_;
  std::vector<std::vector<Undo>> undos_;  // By result.
};

}  // namespace tp::tpu
