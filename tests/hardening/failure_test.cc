// Fails each allocation and each hook in turn. Every time the result must be an
// error that says so, or the right values; the next run must work; and nothing
// may leak.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <tuple>
#include <utility>

#include "tests/hardening/fault_injection.h"
#include "tests/hardening/model.h"
#include "tests/harness/fake_plugin.h"
#include "tests/harness/fallback_guard.h"

namespace tp::hardening {
namespace {

using Action = std::function<void()>;

struct Outcome {
  bool triggered;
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

Outcome RunWithFault(Site site, int64_t nth, bool persistent,
                     const Action& action) {
  std::optional<InjectedFault> fault(std::in_place, site, nth, persistent);
  try {
    action();
    return {.triggered = fault->triggered(), .failed = false};
  } catch (const Error& error) {
    const bool triggered = fault->triggered();
    fault.reset();
    EXPECT_TRUE(triggered && Explains(error, site)) << error.what();
  } catch (const std::bad_alloc&) {  // From the C++ layer.
    EXPECT_EQ(site, Site::kAllocation);
  }
  return {.triggered = true, .failed = true};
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

// Growth is a leak if it happens twice: after a failure the runtime may take a
// new path, and add a little to a cache once. Growth above 4 KiB is a leak at
// once, since a device that is left open would not grow a second time.
bool Leaks(const Action& action) {
  const int64_t before = LiveBytes();
  return Grows(action) && (LiveBytes() > before + 4096 || Grows(action));
}

// Builds with a sanitizer are far slower, so tools/dev/test.sh has them try
// only every nth failure point.
int64_t Stride() {
  const char* stride = std::getenv("TENSORPLUG_FAILURE_STRIDE");
  return stride != nullptr ? std::stoll(stride) : 1;
}

void Sweep(Site site, const char* spec, const Workload& workload,
           bool persistent) {
  AddFixtures();
  // These fill the caches of the process. A fallback opens the CPU for good.
  Model("copyonly").Eager();
  std::invoke(workload.run, Model(spec));
  int64_t errors = 0;
  Outcome outcome = {.triggered = true};
  for (int64_t nth = 0; outcome.triggered; nth += Stride()) {
    SCOPED_TRACE("failure point " + std::to_string(nth));
    bool leaks = false;
    ASSERT_NO_THROW(leaks = Leaks([&] {
                      Model model(spec);
                      const Action run = [&] {
                        std::invoke(workload.run, model);
                      };
                      outcome = RunWithFault(site, nth, persistent, run);
                      run();
                    }));
    ASSERT_FALSE(leaks);
    ASSERT_FALSE(testing::Test::HasFailure());
    errors += outcome.failed ? 1 : 0;
  }
  EXPECT_GT(errors, 0);
  testing::Test::RecordProperty("errors", std::to_string(errors));

  // Closing cannot report a failure, so it must work when all else fails.
  EXPECT_FALSE(Leaks([&] {
    std::optional<Model> model(spec);
    std::invoke(workload.run, *model);
    const InjectedFault fault(site, 0, true);
    model.reset();
  }));
}

struct NamedSpec {
  const char* name;
  const char* spec;
};

// The flag says whether the fault is persistent.
using Case = std::tuple<NamedSpec, Workload, bool>;

std::string NameOf(const testing::TestParamInfo<Case>& info) {
  const auto& [device, workload, persistent] = info.param;
  return std::string(device.name) + "_" + workload.name +
         (persistent ? "_persistent" : "_once");
}

template <typename... NamedSpecs>
auto Cases(std::span<const Workload> workloads, NamedSpecs... specs) {
  return testing::Combine(testing::Values(specs...),
                          testing::ValuesIn(workloads.begin(), workloads.end()),
                          testing::Bool());
}

constexpr std::array kLayers = {Workload{"layers", &Model::Layers}};
constexpr std::array kProfiled = {Workload{"profiled", &Model::Profiled}};
constexpr std::array kSteps = {Workload{"jitted", &Model::Jitted},
                               Workload{"writes", &Model::Writes}};

class Allocations : public testing::TestWithParam<Case> {};

TEST_P(Allocations, FailInTurn) {
  const auto& [device, workload, persistent] = GetParam();
  Sweep(Site::kAllocation, device.spec, workload, persistent);
}

// With an option the CPU is opened afresh, and its caches start empty.
INSTANTIATE_TEST_SUITE_P(
    , Allocations,
    Cases(kWorkloads, NamedSpec{"cpu", "cpu(threads=2)"},
          NamedSpec{"copyonly", "copyonly"},
          NamedSpec{"parallel", "parallel(cpu(threads=2), cpu(threads=2))"},
          NamedSpec{"watched", "parallel(copyonly, cpu)"}),
    NameOf);

// Decomposed, these ops would have too many failure points.
INSTANTIATE_TEST_SUITE_P(Kernels, Allocations,
                         Cases(kLayers, NamedSpec{"cpu", "cpu(threads=2)"}),
                         NameOf);

INSTANTIATE_TEST_SUITE_P(Profile, Allocations,
                         Cases(kProfiled, NamedSpec{"cpu", "cpu(threads=2)"}),
                         NameOf);

constexpr NamedSpec kSharded = {"sharded", "sharded(parallel(cpu, cpu))"};
INSTANTIATE_TEST_SUITE_P(Split, Allocations, Cases(kSplitWorkloads, kSharded),
                         NameOf);

INSTANTIATE_TEST_SUITE_P(Wrappers, Allocations,
                         Cases(kSteps, kSharded,
                               NamedSpec{"verify", "verify(cpu)"}),
                         NameOf);

class Hooks : public testing::TestWithParam<Case> {};

TEST_P(Hooks, FailInTurn) {
  const auto& [device, workload, persistent] = GetParam();
  using tensorplug::testing::AllowFallbacks;
  AllowFallbacks("* on failing_copyonly:*");
  AllowFallbacks("* on failing_compiler:*");
  AllowFallbacks("* on failing_ranged:*");
  AllowFallbacks("* on failing_rank:*");
  // If a hook fails in the dry run of a decomposition, the op falls back.
  for (const std::string op : {"all_reduce", "ones", "zeros"}) {
    AllowFallbacks(op + " on failing_cpu:*");
  }
  for (const std::string op : {"multiply", "sum"}) {
    AllowFallbacks(op + " on failing_sharded(*");
    AllowFallbacks(op + " on verify(*");
  }
  Sweep(Site::kHook, device.spec, workload, persistent);
}

// Between them, the devices from here on have every hook that can fail.
INSTANTIATE_TEST_SUITE_P(
    , Hooks,
    Cases(kWorkloads, NamedSpec{"cpu", "failing_cpu"},
          NamedSpec{"copyonly", "failing_copyonly"},
          NamedSpec{"ranged", "failing_ranged"},
          NamedSpec{"parallel", "failing_parallel(failing_cpu, failing_cpu)"},
          NamedSpec{"peers",
                    "parallel(failing_compiler:0, failing_compiler:1)"},
          NamedSpec{"rank", "failing_rank"},
          NamedSpec{"sharded", "failing_sharded(parallel(cpu, cpu))"},
          NamedSpec{"verify", "verify(failing_cpu)"}),
    NameOf);

INSTANTIATE_TEST_SUITE_P(Profile, Hooks,
                         Cases(kProfiled, NamedSpec{"chip", "failing_chip"}),
                         NameOf);

INSTANTIATE_TEST_SUITE_P(
    Split, Hooks,
    Cases(kSplitWorkloads,
          NamedSpec{"sharded", "failing_sharded(parallel(cpu, cpu))"},
          NamedSpec{"mesh", "sharded(failing_parallel(failing_cpu, cpu))"}),
    NameOf);

// How many failures the devices of LoadRank have been told of.
int notes = 0;

// A device that poses as one of two processes.
Device LoadRank() {
  using tensorplug::testing::FakePlugin;
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.note_failure = [](void*, const char*) { ++notes; };
  static const auto open = fake.table.open;
  fake.table.open = [](TpDevice* device) {
    ++device->total_components;
    return open(device);
  };
  return fake.Load();
}

// Otherwise this rank could skip a collective, and pair its next one with the
// wrong step of the other ranks.
TEST(Ranks, HearOfEachCallThatRunsOutOfMemory) {
  const Device rank = LoadRank();
  const Tensor on_cpu = Tensor::FromVector<float>({1}, {}, Device("cpu"));
  const Tensor x = on_cpu.To(rank);
  const Variable variable(x);

  TpContext recording = {.struct_size = sizeof recording};
  const TpType type = TypeOf(*x.get());
  Tensors traced(1);
  Check(api->trace_begin(&type, 1, {}, &recording.recorder, Out(traced)));
  traced[0] = Op("exp")(traced, {}, {}, &recording);
  TpFunction* function = nullptr;
  Check(api->trace_end(nullptr, recording.recorder, Lend(traced), &function));
  api->recorder_free(recording.recorder);
  Check(api->tape_new(TP_TAPE_PERSISTENT, &recording.recorder));
  Check(api->tape_watch(nullptr, recording.recorder, x.get(), nullptr));
  const Tensor y = Op("exp")({x}, {}, {}, &recording);

  Tensor made;
  const float value = 2;
  const TpTensors args = Lend({&x, 1});
  const TpCall call = {.struct_size = sizeof call,
                       .op = Op("exp").get(),
                       .inputs = args.data,
                       .num_inputs = 1,
                       .results = made.out(),
                       .num_results = 1};
  const TpGradient request = {.struct_size = sizeof request,
                              .targets = Lend({&y, 1}),
                              .sources = args,
                              .results = made.out()};
  const std::pair<const char*, std::function<TpError*()>> calls[] = {
      {"from_host",
       [&] {
         return api->from_host(nullptr, rank.get(), x->dtype, {}, &value,
                               made.out());
       }},
      {"transfer",
       [&] {
         return api->transfer(nullptr, on_cpu.get(), rank.get(), TP_COPY_ALWAYS,
                              made.out());
       }},
      {"run", [&] { return api->run(nullptr, &call); }},
      {"variable_assign",
       [&] {
         return api->variable_assign(nullptr, variable.get(), x.get(), true);
       }},
      {"function_call",
       [&] {
         return api->function_call(nullptr, function, args, made.out(), 1);
       }},
      {"tape_gradient", [&] {
         return api->tape_gradient(nullptr, recording.recorder, &request);
       }}};
  for (const auto& [name, attempt] : calls) {
    int errors = 0;
    Outcome outcome = {.triggered = true};
    for (int64_t nth = 0; outcome.triggered; ++nth) {
      made = {};
      notes = 0;
      outcome = RunWithFault(Site::kAllocation, nth, true,
                             [&attempt = attempt] { Check(attempt()); });
      EXPECT_EQ(outcome.failed, notes > 0) << name << ", failure point " << nth;
      errors += outcome.failed ? 1 : 0;
    }
    EXPECT_GT(errors, 0) << name;
  }
  notes = 0;
  EXPECT_THROW(Check(api->function_plan(nullptr, function, {nullptr, 1})),
               Error);
  EXPECT_GT(notes, 0);
  api->recorder_free(recording.recorder);
  api->function_free(function);
}

TEST(Ranks, HearOfEachRefusal) {
  const Device rank = LoadRank();
  const Tensor x = Tensor::FromVector<float>({1}, {}, rank);
  const TpTensors args = Lend({&x, 1});
  const auto expect_told = [](const char* name, TpError* error) {
    EXPECT_THROW(Check(error), Error) << name;
    EXPECT_GT(std::exchange(notes, 0), 0) << name;
  };
  notes = 0;
  // Each call lacks something that it needs.
  expect_told("to_host", api->to_host(nullptr, x.get(), nullptr, 1));
  expect_told("mirror", api->mirror(nullptr, x.get(), nullptr));
  expect_told("from_dlpack", api->from_dlpack(nullptr, nullptr, rank.get(),
                                              TP_COPY_ALWAYS, nullptr));
  expect_told("host_call",
              api->host_call(nullptr, {}, args, nullptr, nullptr, 0));
  expect_told("tape_watch",
              api->tape_watch(nullptr, nullptr, x.get(), nullptr));
  expect_told("tape_tangent",
              api->tape_tangent(nullptr, nullptr, x.get(), nullptr));
  expect_told("with_derivative",
              api->with_derivative(nullptr, {}, args, args, nullptr));
}

// If a one-time initialization fails, the next use must repeat it. Each try
// runs in a child process, forked before any other test has initialized it.
void SweepFirstUse(const Action& first_use, int64_t stride) {
  constexpr int kPastTheLast = 3;
  int status = 0;
  int64_t nth = 0;
  for (; status == 0; nth += stride) {
    const pid_t child = fork();
    if (child == 0) {
      const bool triggered =
          RunWithFault(Site::kAllocation, nth, false, first_use).triggered;
      first_use();
      _exit(testing::Test::HasFailure() ? 1 : triggered ? 0 : kPastTheLast);
    }
    ASSERT_EQ(waitpid(child, &status, 0), child);
  }
  EXPECT_TRUE(testing::ExitedWithCode(kPastTheLast)(status))
      << "failure point " << nth - stride << " gave status " << status;
  EXPECT_GT(nth, stride);
}

// GoogleTest runs the suites with such names first.
TEST(FirstUseDeathTest, IsTriedAgain) {
  const auto table = [] {
    if (api->op_find("add") == nullptr) throw std::bad_alloc();
  };
  // The op table's rows are all built alike, so a sample of points will do.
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
  SweepFirstUse(
      [] {
        static const TpHooks hooks = *Device("cpu")->hooks;
        static const TpPlugin plugin = {.struct_size = sizeof plugin,
                                        .abi_version = TP_ABI_VERSION,
                                        .kind = "built_in",
                                        .hooks = &hooks};
        static bool is_added = false;
        if (!is_added) Check(api->plugin_add(&plugin, nullptr));
        is_added = true;
      },
      1);
}

}  // namespace
}  // namespace tp::hardening
