#include "core/profile/measure.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <algorithm>
#include <map>
#include <new>
#include <utility>

#include "core/base/global_lock.h"
#include "core/device/registry.h"
#include "core/profile/call_record.h"

namespace tensorplug {
namespace {

// How many calls a device may owe the timings of.
constexpr size_t kMaxOwedTimings = 256;

// Guarded by Table::kRecords.
struct MeasuredCalls {
  uint64_t last_id = 0;
  // The calls that have not returned, or whose timings are still owed.
  std::map<uint64_t, std::shared_ptr<CallRecord>> by_id;
  std::map<std::string, std::vector<uint64_t>, std::less<>> owed;  // By device.
};
MeasuredCalls& measured_calls = *new MeasuredCalls;

// The id of this thread's innermost call. It is the parent of a new call whose
// context names none.
thread_local uint64_t innermost_call = 0;

// The parent process collects what its devices owe.
[[maybe_unused]] const int forget_owed_timings =
    pthread_atfork(nullptr, nullptr, [] {
      for (auto& [device, ids] : measured_calls.owed) ids.clear();
    });

std::shared_ptr<CallRecord> FindCall(uint64_t id) {
  const auto found = measured_calls.by_id.find(id);
  return found != measured_calls.by_id.end() ? found->second : nullptr;
}

// If the device owes at least `count` timings, waits for them and returns true.
bool CollectFrom(const Context& context, Device& device, size_t count) {
  if (device.hooks->report_timings == nullptr) return false;
  auto lock = Lock(Table::kRecords);
  const auto owed = measured_calls.owed.find(std::string_view(device.name));
  if (owed == measured_calls.owed.end() || owed->second.size() < count) {
    return false;
  }
  const std::vector<uint64_t> ids = std::exchange(owed->second, {});
  lock.unlock();
  const bool reported = device.Call(&TpHooks::report_timings, &context).ok();
  lock.lock();
  for (const uint64_t id : ids) {
    const auto entry = measured_calls.by_id.extract(id);
    if (reported) entry.mapped()->Reported();
  }
  return true;
}

// Such a call waits for the work that is queued on the device. Timings are
// collected before it, so that it is not charged for that work.
bool WaitsForQueue(RanAs how) {
  return how == RanAs::kCopy || how == RanAs::kWait ||
         how == RanAs::kFallback || how == RanAs::kLibrary;
}

// Errors are ignored here. A failure stays with its result, where the program
// will find it.
void WaitForResults(const Context& context, const Activity& activity) {
  for (const TpTensor* result : activity.results) {
    if (result->payload == nullptr) continue;
    Device::From(result->device)
        ->Call(&TpHooks::wait, &context, result)
        .IgnoreError();
  }
}

// A call that has run must give its results even if memory is short.
void EndCall(uint64_t id, CallRecord& record, const Activity& activity,
             int64_t start, const Status& status) noexcept {
  const int64_t duration = MonotonicNow() - start;
  const auto lock = Lock(Table::kRecords);
  bool owes_timing = false;
  try {
    if (status.ok() && !activity.results.empty() &&
        activity.device->hooks->report_timings != nullptr) {
      measured_calls.owed[activity.device->name].push_back(id);
      owes_timing = true;
    }
    if (!IsDeclined(status)) {
      record.End(activity, start, duration, !status.ok(), owes_timing);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
  if (!owes_timing) measured_calls.by_id.erase(id);
}

}  // namespace

Status MeasureWhileProfiling(const Context& context,
                             absl::FunctionRef<Activity()> describe,
                             MeasuredBody body) {
  if (context.dry_run != nullptr) return body(context);
  Profiles profiles = RunningProfiles();
  if (profiles == Profiles()) return body(context);
  const Activity activity = describe();
  Device& device = *activity.device;

  auto lock = Lock(Table::kRecords);
  const uint64_t id = ++measured_calls.last_id;
  const auto record = std::make_shared<CallRecord>(
      activity, std::move(profiles),
      FindCall(std::max(context.profiled, innermost_call)));
  lock.unlock();
  // A device that is in one of its hooks may be unable to wait for itself.
  const bool may_wait = !record->reenters();
  const int64_t before = MonotonicNow();
  const bool waited =
      may_wait &&
      CollectFrom(context, device,
                  WaitsForQueue(activity.how) ? 1 : kMaxOwedTimings);
  lock.lock();
  if (waited) record->SkipWait(before, MonotonicNow() - before);
  measured_calls.by_id.emplace(id, record);
  lock.unlock();

  Context inner(&context);
  inner.profiled = id;
  Status status = Declined();  // If `body` throws.
  const uint64_t outer = std::exchange(innermost_call, id);
  const int64_t start = MonotonicNow();
  const absl::Cleanup end = [&] {
    innermost_call = outer;
    EndCall(id, *record, activity, start, status);
  };
  status = body(inner);
  // The components of a device are waited for in calls of their own.
  if (status.ok() && may_wait && device.num_components == 0 &&
      device.hooks->report_timings == nullptr) {
    WaitForResults(inner, activity);
  }
  return Status(status);
}

void AddTiming(const TpTiming& timing) {
  // About three days. Anything longer is no measurement, and its sums could
  // overflow.
  constexpr int64_t kMaxDuration = int64_t{1} << 48;
  if (timing.call == 0 || timing.start < 0 || timing.duration < 0 ||
      timing.duration > kMaxDuration) {
    return;
  }
  const auto lock = Lock(Table::kRecords);
  if (const auto record = FindCall(timing.call)) {
    record->Add(timing, timing.call == innermost_call);
  }
}

void CollectTimings() noexcept {
  const Context context(static_cast<const TpContext*>(nullptr));
  try {
    for (const Ref<Device>& device : OpenDevices()) {
      CollectFrom(context, *device, 1);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace tensorplug
