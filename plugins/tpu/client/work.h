// Work that was queued on a chip, and how it turned out.
//
// XLA cannot raise an error from a program: it clamps an index that is out of
// range. So a program with such an op has one more result, its Report, which is
// read back without waiting. Every buffer computed from that program's results
// lists the read among its PendingChecks until the report is known to be clean.
// A bad report is thrown when such a buffer is read or waited for.
// A program that replaces arguments waits for its report instead.

#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "plugins/tpu/client/event.h"
#include "plugins/tpu/lowering/lower.h"

namespace tp::tpu {

// One queued operation: a run, a transfer, or the read of a report.
class Work {
 public:
  explicit Work(Event done);
  // Starts to read a report.
  Work(Owned<pjrt::Buffer> report, std::shared_ptr<const Module> module);
  // Blocks if a report is still being read into this object. A Backlog keeps
  // the Work alive until that read ends, so that nobody has to wait here.
  ~Work();

  bool IsDone() const;
  // Blocks until it is done, and returns its failure. Throws only if the
  // context is interrupted.
  const std::optional<Error>& Outcome(const TpContext* context = nullptr);
  // After Outcome: whether the program ran to its end, and found a bad input.
  bool broke_requirement() const { return broke_requirement_; }

 private:
  Event done_;
  Owned<pjrt::Buffer> report_buffer_;
  std::shared_ptr<const Module> module_;
  Report report_{};
  std::once_flag awaited_;
  std::optional<Error> failure_;
  bool broke_requirement_ = false;
};

// The reports that must be clean for a value to be right, oldest first.
class PendingChecks {
 public:
  void Add(std::shared_ptr<Work> work) { works_.push_back(std::move(work)); }
  // Adds those of `other` that are not yet known to be clean. Does not block.
  void Inherit(const PendingChecks& other);
  // Blocks, and throws the first failure.
  void Resolve(const TpContext* context) const;

 private:
  std::vector<std::shared_ptr<Work>> works_;
  bool failed_ = false;  // One has failed, so later ones need not be kept.
};

// The unfinished work of one chip, which `synchronize` waits for. It is
// thread-safe.
class Backlog {
 public:
  void Add(std::shared_ptr<Work> work);
  // Waits for what was added before, and throws the first failure since the
  // last call.
  void Drain(const TpContext* context);

 private:
  void DropFinished();

  std::mutex mutex_;
  std::deque<std::shared_ptr<Work>> works_;
  std::optional<Error> failure_;  // Of work that was dropped.
};

}  // namespace tp::tpu
