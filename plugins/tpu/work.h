// Work that was queued on a chip, and how it turned out.
//
// XLA cannot raise an error from a program: it clamps an index that is out of
// range. So a program with such an op has one more result, its report, which is
// read back without waiting. Whatever is computed from its results carries the
// work along until the report is known to be clean.

#ifndef TENSORPLUG_PLUGINS_TPU_WORK_H_
#define TENSORPLUG_PLUGINS_TPU_WORK_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "plugins/tpu/library.h"
#include "plugins/tpu/lowering/lower.h"

namespace tp::tpu {

class Work {
 public:
  explicit Work(Owned<pjrt::Event> done);
  // Starts to read a report.
  Work(Owned<pjrt::Buffer> report, std::shared_ptr<const Module> module);
  // Waits for that transfer, which a Backlog spares it.
  ~Work();

  bool IsDone() const;
  // Blocks until it is done, and returns its failure.
  const std::optional<Error>& Outcome();

 private:
  const Library& library_;
  Owned<pjrt::Event> done_;
  Owned<pjrt::Buffer> report_buffer_;
  std::shared_ptr<const Module> module_;
  Report report_{};
  std::once_flag awaited_;
  std::optional<Error> failure_;
};

// Work with a report, on which a value depends. Oldest first.
class Doubts {
 public:
  void Add(std::shared_ptr<Work> work) { works_.push_back(std::move(work)); }
  // Takes on those that are not yet cleared. Does not block.
  void Inherit(const Doubts& other);
  // Blocks, and throws the first failure.
  void Resolve() const;

 private:
  std::vector<std::shared_ptr<Work>> works_;
  bool failed_ = false;  // Inherit met a failure, which is all that is needed.
};

// The unfinished work of one chip.
class Backlog {
 public:
  void Add(std::shared_ptr<Work> work);
  // Waits for what was added before, and throws the first failure since the
  // last call.
  void Drain();

 private:
  void DropFinished();

  std::mutex mutex_;
  std::deque<std::shared_ptr<Work>> works_;
  std::optional<Error> failure_;  // Of work that was dropped.
};

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_WORK_H_
