#include "plugins/tpu/client/event.h"

#include <chrono>
#include <future>
#include <utility>

namespace tp::tpu {
namespace {

constexpr std::chrono::milliseconds kInterruptionPoll{20};

}  // namespace

bool HasEnded(const Event& event) {
  return LibraryOf(event).Call(pjrt::Event_IsReady{event.get()}).is_ready;
}

void WaitForEnd(const TpContext* context, const Event& event) {
  if (context == nullptr || context->interrupted == nullptr) {
    LibraryOf(event).Try(pjrt::Event_Await{event.get()});
    return;
  }
  if (HasEnded(event)) return;
  // A future becomes ready when its promise is destroyed.
  auto promise = std::make_shared<std::promise<void>>();
  const std::future<void> end = promise->get_future();
  KeepUntilEnd(event, std::move(promise));
  while (end.wait_for(kInterruptionPoll) == std::future_status::timeout) {
    if (context->interrupted()) {
      throw Error(TP_CANCELLED, "interrupted while waiting for the device");
    }
  }
}

void Await(const TpContext* context, const Event& event) {
  WaitForEnd(context, event);
  LibraryOf(event).Call(pjrt::Event_Await{event.get()});
}

void KeepUntilEnd(const Event& event, std::shared_ptr<const void> object) {
  struct Kept {
    const Library& library;
    std::shared_ptr<const void> object;
  };
  const Library& library = LibraryOf(event);
  auto kept = std::make_unique<Kept>(Kept{library, std::move(object)});
  const auto release = [](pjrt::Error* failure, void* state) {
    const std::unique_ptr<Kept> kept(static_cast<Kept*>(state));
    kept->library.Discard(failure);
  };
  library.Call(pjrt::Event_OnReady{event.get(), release, kept.get()});
  kept.release();  // NOLINT(bugprone-unused-return-value)
}

}  // namespace tp::tpu
