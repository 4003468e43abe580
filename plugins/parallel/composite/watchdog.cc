#include "plugins/parallel/composite/watchdog.h"

#include <exception>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "plugins/parallel/composite/deadline.h"
#include "support/fork_count.h"
#include "support/wakeup.h"

namespace tp::parallel {
namespace {

constexpr int kMaxAbandonedJobs = 256;

// What a JobThread and the caller that uses it share.
struct Mailbox {
  enum State { kPosted, kDone, kStopped };

  void Serve() {
    while (true) {
      wakeup.Await([&] { return state == kPosted || state == kStopped; });
      if (state == kStopped) return;
      try {
        job({&context, &*progress});  // NOLINT(*-unchecked-optional-access)
      } catch (...) {
        failure = std::current_exception();
      }
      State posted = kPosted;
      if (state.compare_exchange_strong(posted, kDone)) wakeup.Notify();
    }
  }

  std::atomic<State> state = kDone;
  support::Wakeup wakeup{support::Spin::kYielding};
  TpContext context{};
  std::optional<Progress> progress;
  Watchdog::Job job;
  std::exception_ptr failure;
  std::shared_ptr<const void> abandoned_jobs;  // Set if this job is one.
};

}  // namespace

// A thread that runs one job at a time. It is detached, since it may be stuck
// in a component, or hold the last reference to the device.
class Watchdog::JobThread {
 public:
  JobThread() {
    try {
      std::thread([mailbox = mailbox_] { mailbox->Serve(); }).detach();
    } catch (const std::system_error& error) {
      throw Error(TP_RESOURCE_EXHAUSTED,
                  std::string("cannot start a thread: ") + error.what());
    }
  }
  ~JobThread() {
    mailbox_->state = Mailbox::kStopped;
    mailbox_->wakeup.Notify();
  }

  // False in the child of a fork, where the thread is gone and its locks may be
  // held.
  bool alive() const { return forks_ == support::ForkCount(); }

  // Returns the job's exception, if any. If the deadline passes it throws, and
  // the job keeps a reference to `abandoned_jobs`.
  std::exception_ptr Run(const TpContext* context, double timeout,
                         const TpOp* op, Job job,
                         const std::shared_ptr<const void>& abandoned_jobs) {
    Mailbox& mailbox = *mailbox_;
    mailbox.context = {.struct_size = sizeof(TpContext),
                       .threads = context->threads,
                       .fallback = context->fallback,
                       .locate = context->locate,
                       .profiled = context->profiled};
    Progress& progress = mailbox.progress.emplace(op);
    mailbox.job = std::move(job);
    Deadline deadline(context, timeout);
    mailbox.state = Mailbox::kPosted;
    mailbox.wakeup.Notify();
    while (!mailbox.wakeup.AwaitFor(Deadline::kPollInterval, [&] {
      return mailbox.state == Mailbox::kDone;
    })) {
      deadline.Check([&] {
        mailbox.abandoned_jobs = abandoned_jobs;
        return progress.Abandon();
      });
    }
    mailbox.job = nullptr;
    return std::exchange(mailbox.failure, nullptr);
  }

 private:
  const int forks_ = support::ForkCount();
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
};

Watchdog::~Watchdog() {
  for (JobThread* thread : idle_) {
    if (thread != nullptr && thread->alive()) delete thread;
  }
}

void Watchdog::Run(const TpContext* context, double timeout, const TpOp* op,
                   Job job) {
  if (abandoned_jobs_.use_count() > kMaxAbandonedJobs) {
    throw Error(TP_UNAVAILABLE,
                "the calls that were given up and have not yet ended have "
                "reached the limit of " +
                    std::to_string(kMaxAbandonedJobs));
  }
  std::unique_ptr<JobThread> thread = TakeThread();
  const std::exception_ptr failure =
      thread->Run(context, timeout, op, std::move(job), abandoned_jobs_);
  KeepThread(std::move(thread));
  if (failure) std::rethrow_exception(failure);
}

std::unique_ptr<Watchdog::JobThread> Watchdog::TakeThread() {
  for (std::atomic<JobThread*>& slot : idle_) {
    JobThread* thread = slot.exchange(nullptr);
    if (thread != nullptr && thread->alive()) {
      return std::unique_ptr<JobThread>(thread);
    }
  }
  return std::make_unique<JobThread>();
}

void Watchdog::KeepThread(std::unique_ptr<JobThread> thread) {
  for (std::atomic<JobThread*>& slot : idle_) {
    thread.reset(slot.exchange(thread.release()));
    if (thread == nullptr) return;
  }
}

}  // namespace tp::parallel
