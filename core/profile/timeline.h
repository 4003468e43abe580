// The spans of time on each device, as Trace Event JSON.

#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tensorplug {

// In nanoseconds, by CLOCK_MONOTONIC.
int64_t MonotonicNow();

class Timeline {
 public:
  struct Span {
    const char* category;  // Lives as long as the process.
    const char* name;
    pid_t thread;  // 0 for a device's own work.
    int64_t start;
    int64_t duration;
  };

  // Only counts the span if there is no room for it.
  void Add(std::string_view device, Span span) noexcept;
  std::string ToJson() const;

 private:
  struct Entry {
    Span span;
    int track;
  };

  int64_t start_ = MonotonicNow();
  std::map<std::string, int, std::less<>> tracks_;  // By device name.
  std::set<std::string, std::less<>> names_;
  std::vector<Entry> entries_;
  int64_t dropped_ = 0;
};

}  // namespace tensorplug
