#include "core/base/profile.h"

#include <unistd.h>

#include <chrono>
#include <map>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "core/base/global_lock.h"

namespace tensorplug {
namespace {

constexpr size_t kMaxEvents = size_t{1} << 22;

struct Event {
  const char* category;
  const char* name;
  int track;
  pid_t thread;
  int64_t start;
  int64_t end;
};

struct Profile {
  int64_t start = 0;
  std::map<std::string, int, std::less<>> tracks;  // By device name.
  std::vector<Event> events;
  int64_t dropped = 0;
};

Profile* running = nullptr;  // Guarded by Table::kRecords.

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
  return json + '"';
}

double Microseconds(int64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1e3;
}

// Each device appears as a process, with a row for each thread that used it.
std::string ToJson(const Profile& profile) {
  std::string json =
      fmt::format(R"({{"otherData":{{"dropped_events":{}}},"traceEvents":[)",
                  profile.dropped);
  for (const auto& [device, track] : profile.tracks) {
    json += fmt::format(
        "\n"
        R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}},)",
        track, JsonString(device));
  }
  for (const Event& event : profile.events) {
    json += fmt::format(
        "\n"
        R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},)"
        R"("ts":{:.3f},"dur":{:.3f}}},)",
        event.category, JsonString(event.name), event.track, event.thread,
        Microseconds(event.start - profile.start),
        Microseconds(event.end - event.start));
  }
  if (json.back() == ',') json.pop_back();
  return json + "\n]}\n";
}

}  // namespace

Status StartProfile() {
  const auto lock = Lock(Table::kRecords);
  if (running != nullptr) {
    return Fail(TP_FAILED_PRECONDITION, "a profile is already running");
  }
  running = new Profile{.start = Span::Now()};
  Span::profiling_ = true;
  return OkStatus();
}

StatusOr<std::string> StopProfile() {
  auto lock = Lock(Table::kRecords);
  const std::unique_ptr<Profile> profile(std::exchange(running, nullptr));
  Span::profiling_ = false;
  lock.unlock();
  if (!profile) return Fail(TP_FAILED_PRECONDITION, "no profile is running");
  return ToJson(*profile);
}

int64_t Span::Now() {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(time).count();
}

void Span::Record() const noexcept {
  const int64_t end = Now();
  const auto lock = Lock(Table::kRecords);
  if (running == nullptr || start_ < running->start) return;
  if (running->events.size() == kMaxEvents) {
    ++running->dropped;
    return;
  }
  try {
    auto& tracks = running->tracks;
    const int next = static_cast<int>(tracks.size()) + 1;
    const int track = tracks.try_emplace(device_.name, next).first->second;
    running->events.push_back({category_, name_, track, gettid(), start_, end});
  } catch (const std::bad_alloc&) {
    ++running->dropped;
  }
}

}  // namespace tensorplug
