// The times that a device reports for its own work.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <sstream>
#include <string>
#include <string_view>

#include "tests/conformance/case.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

// The number that follows `key` in one line of a profile's trace.
double NumberAfter(const std::string& line, std::string_view key) {
  return std::strtod(&line[line.find(key) + key.size()], nullptr);
}

void ReportedTimings(TestedDevice& tested) {
  RequireHook(tested.hooks().report_timings, "report_timings");
  // A profile asks for timings after every 256 calls, so it asks twice.
  constexpr int kCalls = 300;
  const Op op = tested.BinaryOp();
  const Array array = tested.SmallIntegers({4096});
  const Tensor x = Upload(array, tested.device());
  BeginStep(fmt::format("a profile of {} calls of {}", kCalls, op.get()->name));
  try {
    op({x, x}, {}, {}, &kNoFallback);
  } catch (const Error& error) {
    if (error.code() != TP_FAILED_PRECONDITION) throw;
    throw Unsupported("it has no kernel to time");
  }
  tested.Drain();

  const auto start = std::chrono::steady_clock::now();
  Check(api->profile_start());
  std::string trace;
  try {
    Tensor last = x;
    for (int i = 0; i < kCalls; ++i) last = op({last, x});
  } catch (...) {
    api->error_free(api->profile_stop({}));
    throw;
  }
  {
    const HookScope running("report_timings");
    Check(api->profile_stop(SinkTo(trace)));
  }
  const std::chrono::duration<double, std::micro> whole =
      std::chrono::steady_clock::now() - start;

  // A device's clock is matched to the host's only roughly.
  const double slack = 1000;
  int count = 0;
  double sum = 0;
  std::istringstream lines(trace);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(R"("cat":"device")") == std::string::npos) continue;
    const double first = NumberAfter(line, R"("ts":)");
    if (first < -slack || first > whole.count() + slack) {
      throw Violation(
          kTimings,
          fmt::format(
              "a start by CLOCK_MONOTONIC, within the profile's {:.0f} us",
              whole.count()),
          fmt::format("a start at {:.0f} us", first));
    }
    ++count;
    sum += NumberAfter(line, R"("dur":)");
  }
  if (count < kCalls) {
    throw Violation(kTimings,
                    fmt::format("a timing for each of {} calls", kCalls),
                    fmt::format("{} timings", count));
  }
  // Each call reads the last one's result, so none overlap on one chip.
  const auto chips =
      static_cast<double>(std::max<size_t>(tested.device()->num_components, 1));
  if (sum == 0 || sum > chips * (whole.count() + slack)) {
    throw Violation(
        kTimings,
        fmt::format("nanoseconds of work, within the profile's {:.0f} us",
                    whole.count()),
        fmt::format("{:.0f} us in all", sum));
  }
}

constexpr Case kCases[] = {{"time.reported", kTimings, ReportedTimings}};

}  // namespace

std::span<const Case> TimingCases() { return kCases; }

}  // namespace tp::conformance
