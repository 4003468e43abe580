// Fails each allocation and each hook in turn. Every time the result must be an
// error that says so, or the right values; the next run must work; and nothing
// may leak.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <tuple>

#include "tests/hardening/model.h"
#include "tests/hardening/outage.h"

namespace tp::hardening {
namespace {

using Action = std::function<void()>;

struct Outcome {
  bool struck;
  bool failed;
};

bool Explains(const Error& error, Site site) {
  if (site == Site::kHook) {
    return std::strstr(error.what(), "injected") != nullptr;
  }
  return error.code() == TP_RESOURCE_EXHAUSTED ||
         error.code() == TP_DATA_LOSS ||
         std::strstr(error.what(), std::strerror(EAGAIN)) != nullptr;
}

Outcome Under(Site site, int64_t nth, bool lasting, const Action& action) {
  std::optional<Outage> outage(std::in_place, site, nth, lasting);
  try {
    action();
    return {.struck = outage->struck(), .failed = false};
  } catch (const Error& error) {
    const bool struck = outage->struck();
    outage.reset();
    EXPECT_TRUE(struck && Explains(error, site)) << error.what();
  } catch (const std::bad_alloc&) {  // From the C++ layer.
    EXPECT_EQ(site, Site::kAllocation);
  }
  return {.struck = true, .failed = true};
}

bool Grows(const Action& action) {
  const int64_t before = LiveBlocks();
  action();
  // A watchdog's thread frees its share after the device has closed.
  for (int waits = 0; waits < 2000 && LiveBlocks() > before; ++waits) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return LiveBlocks() > before;
}

// A failure that is absorbed may take a new path, and so add a little to a
// cache of the process, once. A leak that holds a device open would not recur
// either, but a device is larger than that.
bool Leaks(const Action& action) {
  const int64_t before = LiveBytes();
  return Grows(action) && (LiveBytes() > before + 4096 || Grows(action));
}

// A sanitizer makes each run ten times as long, so it tries only every seventh
// chance, unless this variable says otherwise.
int64_t Stride() {
  const char* stride = std::getenv("TENSORPLUG_FAILURE_STRIDE");
  return stride != nullptr ? std::stoll(stride) : SANITIZED ? 7 : 1;
}

void Sweep(Site site, const char* spec, const Way& way, bool lasting) {
  AddFixtures();
  // These fill the caches of the process. A fallback opens the CPU for good.
  Model("copyonly").Eager();
  std::invoke(way.run, Model(spec));
  int64_t errors = 0;
  Outcome outcome = {.struck = true};
  for (int64_t nth = 0; outcome.struck; nth += Stride()) {
    SCOPED_TRACE("chance " + std::to_string(nth));
    bool leaks = false;
    ASSERT_NO_THROW(leaks = Leaks([&] {
                      Model model(spec);
                      const Action run = [&] { std::invoke(way.run, model); };
                      outcome = Under(site, nth, lasting, run);
                      run();
                    }));
    ASSERT_FALSE(leaks);
    ASSERT_FALSE(testing::Test::HasFailure());
    errors += outcome.failed ? 1 : 0;
  }
  EXPECT_GT(errors, 0);
  testing::Test::RecordProperty("errors", std::to_string(errors));

  // Closing cannot fail, so it must need nothing.
  EXPECT_FALSE(Leaks([&] {
    std::optional<Model> model(spec);
    std::invoke(way.run, *model);
    const Outage outage(site, 0, true);
    model.reset();
  }));
}

struct Subject {
  const char* name;
  const char* spec;
};

// The flag says whether the outage lasts.
using Case = std::tuple<Subject, Way, bool>;

std::string NameOf(const testing::TestParamInfo<Case>& info) {
  const auto& [subject, way, lasting] = info.param;
  return std::string(subject.name) + "_" + way.name +
         (lasting ? "_lasting" : "_once");
}

template <typename... Subjects>
auto CasesOn(Subjects... subjects) {
  return testing::Combine(testing::Values(subjects...),
                          testing::ValuesIn(kWays), testing::Bool());
}

class Allocations : public testing::TestWithParam<Case> {};

TEST_P(Allocations, FailInTurn) {
  const auto& [subject, way, lasting] = GetParam();
  Sweep(Site::kAllocation, subject.spec, way, lasting);
}

// With an option the CPU is opened afresh, and its caches start empty.
INSTANTIATE_TEST_SUITE_P(
    , Allocations,
    CasesOn(Subject{"cpu", "cpu(threads=2)"}, Subject{"copyonly", "copyonly"},
            Subject{"parallel", "parallel(cpu(threads=2), cpu(threads=2))"},
            Subject{"watched", "parallel(copyonly, cpu)"}),
    NameOf);

class Hooks : public testing::TestWithParam<Case> {};

TEST_P(Hooks, FailInTurn) {
  const auto& [subject, way, lasting] = GetParam();
  Sweep(Site::kHook, subject.spec, way, lasting);
}

// Between them, these have every hook.
INSTANTIATE_TEST_SUITE_P(
    , Hooks,
    CasesOn(Subject{"cpu", "failing_cpu"},
            Subject{"copyonly", "failing_copyonly"},
            Subject{"parallel", "failing_parallel(failing_cpu, failing_cpu)"},
            Subject{"peers",
                    "parallel(failing_compiler:0, failing_compiler:1)"}),
    NameOf);

// What is made once in a process must be made again if that fails. Each try is
// a child process, so this runs before anything else has made it.
void SweepFirstUse(const Action& first_use, int64_t stride) {
  constexpr int kPastTheLast = 3;
  int status = 0;
  int64_t nth = 0;
  for (; status == 0; nth += stride) {
    const pid_t child = fork();
    if (child == 0) {
      const bool struck =
          Under(Site::kAllocation, nth, false, first_use).struck;
      first_use();
      _exit(testing::Test::HasFailure() ? 1 : struck ? 0 : kPastTheLast);
    }
    ASSERT_EQ(waitpid(child, &status, 0), child);
  }
  EXPECT_TRUE(testing::ExitedWithCode(kPastTheLast)(status))
      << "chance " << nth - stride << " gave status " << status;
  EXPECT_GT(nth, stride);
}

// GoogleTest runs the suites with such names first.
TEST(FirstUseDeathTest, IsTriedAgain) {
  const auto table = [] {
    if (api->op_find("add") == nullptr) throw std::bad_alloc();
  };
  // Its rows are all made alike.
  SweepFirstUse(table, 97);
  table();
  // Nothing could catch what this library's initializer throws, in version 1.0.
  dlopen("libhwy.so.1", RTLD_NOW);
  SweepFirstUse([] { Model("parallel(cpu, cpu)").Eager(); }, Stride());
  SweepFirstUse(
      [] {
        const TpOpRow row = {.struct_size = sizeof row,
                             .signature = "acme.scale(x, by: ints = [2])",
                             .samples = "[2] by=[3]"};
        const TpOp* op = api->op_find("acme.scale");
        if (op == nullptr) Check(api->op_register(&row, &op));
        if (api->op_sample(op, 0) == nullptr) throw std::bad_alloc();
        // A row that was left half made would come before it.
        size_t count = 0;
        for (size_t i = 0; const TpOp* other = api->op_at(i); ++i) {
          count += std::strcmp(other->name, op->name) == 0 ? 1 : 0;
        }
        if (count != 1) throw WrongValues();
      },
      1);
}

}  // namespace
}  // namespace tp::hardening
