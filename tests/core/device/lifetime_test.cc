// When a device frees its tensors and closes, under threads and forks.

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

TEST(Lifetime, AnExportKeepsItsClosedDeviceUntilTheDeleterRuns) {
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.export_dlpack = [](void*, const TpContext*, const TpTensor* tensor,
                                intptr_t, DLTensor* result) -> TpError* {
    result->data = tensor->payload;
    return nullptr;
  };
  fake.hooks.close = [](void* state) {
    EXPECT_EQ(FakePlugin::Of(state).deallocations, 1);
    ++FakePlugin::Of(state).closes;
  };
  tp::DlpackPtr exported = tp::ToDlpack(Vector({1}, fake.Load()));
  EXPECT_EQ(fake.deallocations + fake.closes, 0);
  std::thread([&] { exported.reset(); }).join();
  EXPECT_EQ(fake.deallocations, 1);
  EXPECT_EQ(fake.closes, 1);
}

TEST(Lifetime, OnlyAForkSafeDeviceWorksInTheChild) {
  const tp::Tensor unsafe = Vector({1}, FakePlugin::New().Load());
  const tp::Tensor safe = Vector({1}, tp::Device("parallel(cpu, cpu)"));
  const pid_t child = fork();
  if (child == 0) {
    const bool right =
        (safe + 1).ToVector<float>() == Floats{2} &&
        ErrorOf([&] { unsafe + 1; }).find("not fork-safe") != std::string::npos;
    _exit(right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ((unsafe + 1).ToVector<float>(), Floats{2});
}

TEST(Threads, AReleaseDoesNotWaitForAHookThatIsRunning) {
  static std::latch entered(1);
  static std::latch released(1);
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.wait = [](void* state, const TpContext*,
                       const TpTensor*) -> TpError* {
    entered.count_down();
    released.wait();
    EXPECT_EQ(FakePlugin::Of(state).deallocations, 0);
    return nullptr;
  };
  const tp::Device device = fake.Load();
  tp::Tensor x = Vector({1}, device);
  std::thread waiter([&] { tp::api->wait(nullptr, device.get(), nullptr); });
  entered.wait();
  x = {};
  released.count_down();
  waiter.join();
  EXPECT_EQ(fake.deallocations, 1);
}

TEST(Threads, ManyCallersShareADevice) {
  FakePlugin& fake = FakePlugin::New();
  tp::LoadPlugin(fake.Write());
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int i = 0; i < 50; ++i) {
        const tp::Device device("parallel(cpu, " + fake.kind + ")");
        const tp::Tensor x = Vector(Floats(20000, 1), device);
        EXPECT_EQ(tp::Op("all_reduce")({x + x}).ToVector<float>().back(), 4);
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(fake.deallocations, fake.uploads);
}

}  // namespace
}  // namespace tensorplug::testing
