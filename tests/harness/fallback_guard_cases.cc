// Tests that test_fallback_guard.py runs. Those in the suite Fails must fail.

#include <gtest/gtest.h>

#include <thread>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

void FallBack() {
  static const tp::Device device = WithKernels({{"add", AddKernel}}).Load();
  tp::Op("floor")({Vector({1}, device)});
}

TEST(Passes, IfItAsks) {
  AllowFallbacks("floor on fake*");
  FallBack();
}

TEST(Passes, OnThreeHooks) {
  tp::Op("floor")({Vector({1}, FakePlugin::New().Load())});
}

TEST(Fails, AfterTheOnlyWarning) { FallBack(); }

TEST(Fails, OnAnotherThread) { std::thread(FallBack).join(); }

TEST(Fails, IfItAsksForAnotherOp) {
  AllowFallbacks("ceil on fake*");
  FallBack();
}

TEST(PassesAgain, WithoutAFallback) { tp::Op("floor")({Vector({1})}); }

}  // namespace
}  // namespace tensorplug::testing
