#include "tests/harness/fallback_guard.h"

#include <fnmatch.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

namespace tensorplug::testing {
namespace {

using Counts = std::map<std::string, int64_t>;  // By "OP on DEVICE".

std::vector<std::string> allowed_patterns;

Counts ReadCounts() {
  Counts counts;
  tp::Check(tp::api->fallback_list(
      [](void* state, const char* op, const char* device, int64_t count) {
        (*static_cast<Counts*>(state))[std::string(op) + " on " + device] =
            count;
      },
      &counts));
  return counts;
}

bool IsAllowed(const std::string& fallback) {
  return std::ranges::any_of(allowed_patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), fallback.c_str(), 0) == 0;
  });
}

class FallbackGuard : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo&) override {
    allowed_patterns = {"* on copyonly:*"};
  }

  void OnTestEnd(const ::testing::TestInfo&) override {
    Counts before = std::exchange(counts_, ReadCounts());
    for (const auto& [fallback, count] : counts_) {
      if (count == before[fallback] || IsAllowed(fallback)) continue;
      ADD_FAILURE() << "fell back to the CPU: " << fallback
                    << "\nIf that is intended, call AllowFallbacks.";
    }
  }

  Counts counts_;
};

}  // namespace

void AllowFallbacks(const std::string& pattern) {
  allowed_patterns.push_back(pattern);
}

int64_t Fallbacks(const std::string& op, const tp::Device& device) {
  return ReadCounts()[op + " on " + device->name];
}

}  // namespace tensorplug::testing

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  // The last listener is the first to hear that a test has ended, so the
  // printers see the failure that it adds.
  testing::UnitTest::GetInstance()->listeners().Append(
      new tensorplug::testing::FallbackGuard);
  return RUN_ALL_TESTS();
}
