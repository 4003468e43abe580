#include "core/profile/profile.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "core/base/global_lock.h"
#include "core/profile/report.h"

namespace tensorplug {
namespace {

struct ProcessProfiles {
  std::shared_ptr<Profile> started;  // The last that the program started.
  bool runs = false;                 // Whether that one still does.
  bool read_environment = false;
  std::shared_ptr<Profile> of_command;
};

// Guarded by Table::kRecords.
ProcessProfiles& process_profiles = *new ProcessProfiles;

// The program runs on without the command's profile if that cannot be opened.
void ReadEnvironmentOnce() {
  if (std::exchange(process_profiles.read_environment, true)) return;
  const char* path = secure_getenv("TENSORPLUG_PROFILE");
  if (path == nullptr || *path == '\0') return;
  StatusOr<Totals::Owner> totals = Totals::Open(path);
  if (totals.ok()) {
    process_profiles.of_command =
        std::make_shared<Profile>(Profile{*std::move(totals)});
  } else {
    std::fprintf(stderr,
                 "tensorplug: this process is not profiled: "
                 "TENSORPLUG_PROFILE: %s\n",
                 std::string(totals.status().message()).c_str());
  }
}

}  // namespace

Profiles RunningProfiles() {
  const auto lock = Lock(Table::kRecords);
  ReadEnvironmentOnce();
  const ProcessProfiles& all = process_profiles;
  may_be_profiling.store(all.runs || all.of_command != nullptr,
                         std::memory_order_relaxed);
  return {all.runs ? all.started : nullptr, all.of_command};
}

Status StartProfile(bool with_timeline) {
  const auto lock = Lock(Table::kRecords);
  if (process_profiles.runs) {
    return Fail(TP_FAILED_PRECONDITION, "a profile is already running");
  }
  auto profile = std::make_shared<Profile>();
  TP_ASSIGN_OR_RETURN(profile->totals, Totals::New());
  if (with_timeline) profile->timeline.emplace();
  process_profiles.started = std::move(profile);
  process_profiles.runs = true;
  may_be_profiling = true;
  return OkStatus();
}

StatusOr<std::string> StopProfile() {
  auto lock = Lock(Table::kRecords);
  if (!std::exchange(process_profiles.runs, false)) {
    return Fail(TP_FAILED_PRECONDITION, "no profile is running");
  }
  std::optional<Timeline> timeline;
  timeline.swap(process_profiles.started->timeline);
  lock.unlock();
  return timeline ? timeline->ToJson() : Timeline().ToJson();
}

StatusOr<std::string> ProfileReport() {
  auto lock = Lock(Table::kRecords);
  ReadEnvironmentOnce();
  const ProcessProfiles& all = process_profiles;
  const Profile* profile = (all.started ? all.started : all.of_command).get();
  if (profile == nullptr) {
    return Fail(TP_FAILED_PRECONDITION, "no profile has been started");
  }
  const Totals::Snapshot totals = profile->totals->Read();
  lock.unlock();
  return ReportOf(totals);
}

}  // namespace tensorplug
