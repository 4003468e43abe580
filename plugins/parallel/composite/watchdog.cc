#include "plugins/parallel/composite/watchdog.h"

#include <exception>
#include <optional>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>

#include "support/fork_count.h"
#include "support/wakeup.h"

namespace tp::parallel {
namespace {

constexpr int kMostStragglers = 256;

// What a helper's thread and its caller share.
struct Desk {
  enum State { kPosted, kDone, kDismissed };

  void Serve() {
    while (true) {
      wakeup.Await([&] { return state == kPosted || state == kDismissed; });
      if (state == kDismissed) return;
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
  std::shared_ptr<const void> straggler;
};

}  // namespace

void Patience::Check(const std::function<std::string()>& give_up) {
  const Clock::time_point now = Clock::now();
  if (timeout_ > 0 && now - start_ > std::chrono::duration<double>(timeout_)) {
    std::ostringstream message;
    message << "timed out after " << timeout_ << " s waiting for " << give_up();
    throw Error(TP_DEADLINE_EXCEEDED, message.str());
  }
  if (context_->interrupted == nullptr || now - asked_ < kInterval) return;
  asked_ = now;
  if (context_->interrupted()) {
    throw Error(TP_CANCELLED, "interrupted while waiting for " + give_up());
  }
}

// A thread that nobody joins: it may be stuck in a component, or hold the last
// reference to the device.
class Watchdog::Helper {
 public:
  Helper() {
    try {
      std::thread([desk = desk_] { desk->Serve(); }).detach();
    } catch (const std::system_error& error) {
      throw Error(TP_RESOURCE_EXHAUSTED,
                  std::string("cannot start a thread: ") + error.what());
    }
  }
  ~Helper() {
    desk_->state = Desk::kDismissed;
    desk_->wakeup.Notify();
  }

  // One from before a fork has no thread, and its locks may be held.
  bool alive() const { return forks_ == support::ForkCount(); }

  // Returns the job's failure. On giving up it throws, and the job keeps
  // `straggler`.
  std::exception_ptr Run(const TpContext* context, double timeout,
                         const TpOp* op, Job job,
                         const std::shared_ptr<const void>& straggler) {
    Desk& desk = *desk_;
    desk.context = {.struct_size = sizeof(TpContext),
                    .threads = context->threads,
                    .fallback = context->fallback};
    Progress& progress = desk.progress.emplace(op);
    desk.job = std::move(job);
    Patience patience(context, timeout);
    desk.state = Desk::kPosted;
    desk.wakeup.Notify();
    while (!desk.wakeup.AwaitFor(Patience::kInterval,
                                 [&] { return desk.state == Desk::kDone; })) {
      patience.Check([&] {
        desk.straggler = straggler;
        return progress.GiveUp();
      });
    }
    desk.job = nullptr;
    return std::exchange(desk.failure, nullptr);
  }

 private:
  const int forks_ = support::ForkCount();
  const std::shared_ptr<Desk> desk_ = std::make_shared<Desk>();
};

Watchdog::~Watchdog() {
  for (Helper* helper : idle_) {
    if (helper != nullptr && helper->alive()) delete helper;
  }
}

void Watchdog::Run(const TpContext* context, double timeout, const TpOp* op,
                   Job job) {
  if (stragglers_.use_count() > kMostStragglers) {
    throw Error(TP_UNAVAILABLE,
                "the calls that were given up and have not yet ended have "
                "reached the limit of " +
                    std::to_string(kMostStragglers));
  }
  std::unique_ptr<Helper> helper = Hire();
  const std::exception_ptr failure =
      helper->Run(context, timeout, op, std::move(job), stragglers_);
  Keep(std::move(helper));
  if (failure) std::rethrow_exception(failure);
}

std::unique_ptr<Watchdog::Helper> Watchdog::Hire() {
  for (std::atomic<Helper*>& seat : idle_) {
    Helper* helper = seat.exchange(nullptr);
    if (helper != nullptr && helper->alive()) {
      return std::unique_ptr<Helper>(helper);
    }
  }
  return std::make_unique<Helper>();
}

void Watchdog::Keep(std::unique_ptr<Helper> helper) {
  for (std::atomic<Helper*>& seat : idle_) {
    helper.reset(seat.exchange(helper.release()));
    if (helper == nullptr) return;
  }
}

}  // namespace tp::parallel
