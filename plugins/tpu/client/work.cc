#include "plugins/tpu/client/work.h"

#include <algorithm>
#include <utility>

namespace tp::tpu {

Work::Work(Event done) : done_(std::move(done)) {}

Work::Work(Owned<pjrt::Buffer> report, std::shared_ptr<const Module> module)
    : report_buffer_(std::move(report)), module_(std::move(module)) {
  const Library& library = LibraryOf(report_buffer_);
  const auto read =
      library.Call(pjrt::Buffer_ToHostBuffer{.src = report_buffer_.get(),
                                             .dst = &report_,
                                             .dst_size = sizeof report_});
  done_ = library.Own(read.event);
}

Work::~Work() {
  if (module_ != nullptr) LibraryOf(done_).Try(pjrt::Event_Await{done_.get()});
}

bool Work::IsDone() const { return HasEnded(done_); }

const std::optional<Error>& Work::Outcome(const TpContext* context) {
  if (context != nullptr) WaitForEnd(context, done_);
  std::call_once(awaited_, [&] {
    try {
      Await(nullptr, done_);
      broke_requirement_ = report_.broken != 0;
      if (module_ != nullptr) module_->Check(report_);
    } catch (const Error& error) {
      failure_ = error;
    }
  });
  return failure_;
}

void PendingChecks::Inherit(const PendingChecks& other) {
  for (const std::shared_ptr<Work>& work : other.works_) {
    if (failed_) return;
    if (std::ranges::find(works_, work) != works_.end()) continue;
    const bool done = work->IsDone();
    failed_ = done && work->Outcome();
    if (!done || failed_) works_.push_back(work);
  }
}

void PendingChecks::Resolve(const TpContext* context) const {
  for (const std::shared_ptr<Work>& work : works_) {
    if (const auto& failure = work->Outcome(context)) throw Error(*failure);
  }
}

void Backlog::Add(std::shared_ptr<Work> work) {
  const std::lock_guard lock(mutex_);
  works_.push_back(std::move(work));
  DropFinished();
}

void Backlog::Drain(const TpContext* context) {
  std::unique_lock lock(mutex_);
  const std::deque<std::shared_ptr<Work>> earlier = works_;
  lock.unlock();
  for (const std::shared_ptr<Work>& work : earlier) work->Outcome(context);
  lock.lock();
  DropFinished();
  if (const auto failure = std::exchange(failure_, {})) throw Error(*failure);
}

void Backlog::DropFinished() {
  for (; !works_.empty() && works_.front()->IsDone(); works_.pop_front()) {
    if (!failure_) failure_ = works_.front()->Outcome();
  }
}

}  // namespace tp::tpu
