// The profiles of this process. One that the program starts may run beside the
// one of `tensorplug profile`, whose file TENSORPLUG_PROFILE names.

#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "core/profile/timeline.h"
#include "core/profile/totals.h"

namespace tensorplug {

// Guarded by Table::kRecords.
struct Profile {
  Totals::Owner totals;
  std::optional<Timeline> timeline;
};

// Either or both may be null.
using Profiles = std::array<std::shared_ptr<Profile>, 2>;
Profiles RunningProfiles();

// False if no profile runs. It is true until RunningProfiles has looked at the
// environment.
inline constinit std::atomic<bool> may_be_profiling = true;

// As TpRuntime.profile_start, profile_stop and profile_table, except that these
// do not ask the devices for the timings that they owe.
Status StartProfile(bool with_timeline);
StatusOr<std::string> StopProfile();
StatusOr<std::string> ProfileReport();

}  // namespace tensorplug
