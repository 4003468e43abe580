// How ops reach a custom device: kernels, decomposition, fallback and printing.

#include <gmock/gmock.h>

#include <string>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(CustomDevice, AnOpRunsWhereItsInputsAre) {
  FakePlugin& fake = WithKernels({{"add", AddKernel}});
  const tp::Device device = fake.Load();
  const tp::Tensor x = Vector({1, 2}).To(device);
  EXPECT_EQ(fake.uploads, 1);
  const int queries = fake.kernel_queries;
  const tp::Tensor y = x + x + x;
  EXPECT_EQ(y->device, device.get());
  EXPECT_EQ(y.ToVector<float>(), (Floats{3, 6}));
  EXPECT_EQ(fake.uploads, 1);
  EXPECT_EQ(fake.kernel_queries, queries + 1);
  EXPECT_EQ(Fallbacks("add", device), 0);
}

TEST(CustomDevice, MixingDevicesNamesTheOpAndBoth) {
  FakePlugin& fake = FakePlugin::New();
  const tp::Tensor x = Vector({1}, fake.Load());
  EXPECT_EQ(ErrorOf([&] { x + Vector({1}); }),
            "add: cannot mix devices " + fake.kind +
                ":0 and cpu:0; move the inputs with to_device");
}

TEST(CustomDevice, ScalarsAndZeroDimensionalCpuTensorsFollow) {
  const tp::Tensor x = Vector({1, 2}, FakePlugin::New().Load());
  const tp::Tensor y = tp::Tensor::FromVector<float>({10}, {}) * x + 0.5;
  EXPECT_EQ(y->device, x->device);
  EXPECT_EQ(y.ToVector<float>(), (Floats{10.5, 20.5}));
}

TEST(CustomDevice, PrintsItsSummaryThenShapeDtypeAndDevice) {
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.summarize = [](void*, const TpContext*, const TpTensor* tensor,
                            TpSink sink) -> TpError* {
    if (tensor->shape[0] == 1) return tp::api->error_new(TP_DATA_LOSS, "burnt");
    sink.write(sink.state, "in bank 3");
    return nullptr;
  };
  const tp::Device device = fake.Load();
  EXPECT_EQ(Vector({1, 2}, device).ToString(),
            "Tensor(in bank 3, shape=(2,), dtype=float32, device=" + fake.kind +
                ":0)");
  EXPECT_THAT(Vector({1}, device).ToString(),
              HasSubstr("Tensor(<unreadable: burnt>, shape=(1,)"));
}

TEST(CustomDevice, ARefusedCopyGivesTheDevicesOwnMessage) {
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.copy_from_device = [](void*, const TpContext*, const TpTensor*,
                                   void*) {
    return tp::api->error_new(TP_PERMISSION_DENIED, "sealed %d%%", 100);
  };
  const tp::Tensor x = Vector({1}, fake.Load());
  EXPECT_EQ(ErrorOf([&] { x.To(tp::Device("cpu")); }),
            "transfer from " + fake.kind + ":0 to cpu:0: sealed 100%");
}

TEST(CustomDevice, RefusesADtypeThatItDoesNotHold) {
  FakePlugin& fake = FakePlugin::New();
  fake.table.open = [](TpDevice* device) -> TpError* {
    device->state = &FakePlugin::New();
    device->dtypes = &tp::kDtypeOf<float>;
    device->num_dtypes = 1;
    return nullptr;
  };
  const tp::Device device = fake.Load();
  EXPECT_EQ(tp::Op("ones")({}, {2}, device).ToVector<float>(), (Floats{1, 1}));
  EXPECT_THAT(ErrorOf([&] { tp::Op("arange")({}, {2}, device); }),
              HasSubstr("does not hold int64"));
}

TEST(Fallback, CoversOpsWithNoInputsEmptyTensorsAndViews) {
  const tp::Device device = FakePlugin::New().Load();
  const tp::Tensor range =
      tp::Op("arange")({}, {4, {}, 1, tp::kDtypeOf<float>}, device);
  const tp::Tensor empty = Vector({}, device) * 2;
  const tp::Tensor view = tp::Op("slice")({range}, {3, 0, -2});
  EXPECT_EQ(range.ToVector<float>(), (Floats{0, 1, 2, 3}));
  EXPECT_THAT(empty.shape(), ElementsAre(0));
  EXPECT_EQ(view.ToVector<float>(), (Floats{3, 1}));
  for (const auto& result : {range, empty, view}) {
    EXPECT_EQ(result->device, device.get());
  }
  for (const char* op : {"arange", "multiply", "slice"}) {
    EXPECT_EQ(Fallbacks(op, device), 1) << op;
  }
}

TEST(Fallback, CanBeForbidden) {
  const tp::Device device = FakePlugin::New().Load();
  const TpContext child = {.struct_size = sizeof child, .parent = &kNoFallback};
  EXPECT_EQ(
      ErrorOf([&] { tp::Op("exp")({Vector({1}, device)}, {}, {}, &child); }),
      std::string("exp on ") + device->name +
          ": no kernel for float32, and falling back to the CPU is forbidden");
  EXPECT_EQ(Fallbacks("exp", device), 0);
}

TEST(Fallback, WarnsOnceForEachOpAndDevice) {
  const tp::Tensor x = Vector({1}, FakePlugin::New().Load());
  std::string warnings;
  tp::api->warning_redirect(tp::SinkTo(warnings));
  x + x + x;
  tp::api->warning_redirect({});
  EXPECT_EQ(warnings, std::string("add on ") + x->device->name +
                          " falls back to the CPU: no kernel for float32");
}

TEST(Fallback, FollowsAKernelThatDeclines) {
  AllowFallbacks("add on fake*");
  const tp::Device device = WithKernels({{"add", AddKernel}}).Load();
  EXPECT_EQ((Vector({1, 2}, device) + 1).ToVector<float>(), (Floats{2, 3}));
  EXPECT_EQ(Fallbacks("add", device), 1);
}

TEST(Decomposition, IsUsedOnlyIfAllOfItStaysOnTheDevice) {
  AllowFallbacks("nn.gelu on fake*");
  // The kernel adds, which shows that it was the one to run.
  const tp::Device device = WithKernels({{"multiply", AddKernel}}).Load();
  const tp::Tensor x = Vector({3}, device);
  EXPECT_EQ(tp::Op("square")({x}, {}, {}, &kNoFallback).ToVector<float>(),
            Floats{6});
  EXPECT_NEAR(tp::Op("nn.gelu")({x}).ToVector<float>()[0], 2.99595, 1e-5);
  EXPECT_EQ(Fallbacks("nn.gelu", device), 1);
  EXPECT_EQ(Fallbacks("erf", device), 0);
}

}  // namespace
}  // namespace tensorplug::testing
