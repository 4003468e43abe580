// The profiler: spans of time on each device, as Trace Event JSON.

#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "core/base/status.h"

namespace tensorplug {

Status StartProfile();
StatusOr<std::string> StopProfile();

// Records its own lifetime if a profile is running; otherwise it costs one
// load. `category` and `name` must live as long as the process.
class Span {
 public:
  Span(const char* category, const char* name, const TpDevice& device)
      : category_(category), name_(name), device_(device) {
    if (profiling_.load(std::memory_order_relaxed)) [[unlikely]] {
      start_ = Now();
    }
  }
  ~Span() {
    if (start_ != 0) [[unlikely]] {
      Record();
    }
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

 private:
  friend Status StartProfile();
  friend StatusOr<std::string> StopProfile();

  static int64_t Now();
  void Record() const noexcept;

  static inline std::atomic<bool> profiling_ = false;
  const char* category_;
  const char* name_;
  const TpDevice& device_;
  int64_t start_ = 0;
};

}  // namespace tensorplug
