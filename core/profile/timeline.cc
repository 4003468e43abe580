#include "core/profile/timeline.h"

#include <fmt/format.h>

#include <chrono>
#include <new>

namespace tensorplug {
namespace {

constexpr size_t kMaxSpans = size_t{1} << 22;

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

double Microseconds(double nanoseconds) { return nanoseconds / 1e3; }

}  // namespace

int64_t MonotonicNow() {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(time).count();
}

void Timeline::Add(std::string_view device, Span span) noexcept {
  if (entries_.size() == kMaxSpans) {
    ++dropped_;
    return;
  }
  try {
    auto track = tracks_.find(device);
    if (track == tracks_.end()) {
      track = tracks_.emplace(device, std::ssize(tracks_) + 1).first;
    }
    auto name = names_.find(span.name);
    if (name == names_.end()) name = names_.emplace(span.name).first;
    span.name = name->c_str();
    entries_.push_back({span, track->second});
  } catch (const std::bad_alloc&) {
    ++dropped_;
  }
}

// Each device appears as a process, with a row for each thread that used it.
std::string Timeline::ToJson() const {
  std::string json = fmt::format(
      R"({{"otherData":{{"dropped_events":{}}},"traceEvents":[)", dropped_);
  for (const auto& [device, track] : tracks_) {
    json += fmt::format(
        "\n"
        R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}},)",
        track, JsonString(device));
  }
  for (const auto& [span, track] : entries_) {
    json += fmt::format(
        "\n"
        R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},)"
        R"("ts":{:.3f},"dur":{:.3f}}},)",
        span.category, JsonString(span.name), track, span.thread,
        Microseconds(static_cast<double>(span.start - start_)),
        Microseconds(static_cast<double>(span.duration)));
  }
  if (json.back() == ',') json.pop_back();
  return json + "\n]}\n";
}

}  // namespace tensorplug
