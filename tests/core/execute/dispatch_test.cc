// How ops reach a custom device: kernels, decomposition, fallback and printing.

#include <gmock/gmock.h>

#include <cstdlib>
#include <latch>
#include <thread>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Shape = std::vector<int64_t>;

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

TEST(Decomposition, ServesARegisteredOpOnEveryDevice) {
  const TpOpRow row = {
      .struct_size = sizeof row,
      .signature = "acme.axpy(x, y, a: float = 2)",
      .samples = "[2] [2] a=3",
      .decompose = [](const TpContext* context, const TpCall* call) {
        return tp::Guard([&] {
          const tp::Tensor ax = tp::Op("multiply")(
              {tp::Tensor(call->inputs[0]), call->attrs[0].f}, {}, {}, context);
          call->results[0] =
              tp::Op("add")({ax, tp::Tensor(call->inputs[1])}, {}, {}, context)
                  .release();
        });
      }};
  const TpOp* op = nullptr;
  tp::Check(tp::api->op_register(&row, &op));
  EXPECT_EQ(tp::api->op_sample(op, 0)->attrs[0].i, 3);
  for (const auto& device :
       {tp::Device("cpu"), tp::Device("parallel(cpu, cpu)"),
        FakePlugin::New().Load()}) {
    const tp::Tensor x = Vector({1, 2}, device);
    EXPECT_EQ(tp::Op("acme.axpy")({x, x}).ToVector<float>(), (Floats{3, 6}));
  }
  EXPECT_EQ(ErrorOf([&] { tp::Check(tp::api->op_register(&row, nullptr)); }),
            "op_register: op acme.axpy already exists");
}

std::string RegisterError(const std::string& signature) {
  const TpOpRow row = {.struct_size = sizeof row,
                       .signature = signature.c_str()};
  return ErrorOf([&] { tp::Check(tp::api->op_register(&row, nullptr)); });
}

TEST(Registration, RefusesOurNamespacesAndDefaultsOfTheWrongKind) {
  for (const std::string space : {"fft.", "linalg.", "nn.", "random."}) {
    EXPECT_EQ(RegisterError(space + "mine(x)"),
              "op_register: names that start with `" + space +
                  "` are kept for built-in ops");
  }
  EXPECT_EQ(RegisterError("acme.f(x, n: int = 'one')"),
            "op_register: n must be int, not str");
  EXPECT_EQ(RegisterError("acme.f(x = 1)"),
            "op_register: x is an input, so its default can only be None");
  EXPECT_EQ(RegisterError("lin.f(x, a: float = 1, axes: ints = 0)"),
            "no error");
  EXPECT_EQ(RegisterError("lin.g(x)"), "no error");
}

TEST(Registration, GivesNoMeaningToTheNameLike) {
  AllowFallbacks("astype on fake*");
  ASSERT_EQ(RegisterError("acme.plus(x, like)"), "no error");
  const tp::Device device = WithKernels({{"acme.plus", AddKernel}}).Load();
  const auto like = tp::Tensor::FromVector<int8_t>({3, 4}, {2}, device);
  EXPECT_EQ(
      tp::Op("acme.plus")({Vector({1, 2}, device), like}).ToVector<float>(),
      (Floats{4, 6}));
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

TEST(Call, BadArgumentsNameTheOpAndTheCause) {
  const tp::Tensor x =
      tp::Tensor::FromVector<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto error = [](const char* op, const std::vector<tp::Tensor>& inputs,
                        std::initializer_list<tp::Attr> attrs = {}) {
    return ErrorOf([&] { tp::Op{op}(inputs, attrs); });
  };
  EXPECT_EQ(error("matmul", {x, x}),
            "matmul on cpu:0: inner dimensions differ: (2, 3) and (2, 3)");
  EXPECT_EQ(error("add", {x, Vector({1, 2})}),
            "add on cpu:0: shapes (2, 3) and (2,) do not broadcast");
  EXPECT_EQ(error("add", {x}), "add: input x2 is missing");
  EXPECT_EQ(error("abs", {x, x}), "abs: takes 1 input, not 2");
  EXPECT_EQ(error("sum", {x}, {2}),
            "sum on cpu:0: axis 2 is out of range for rank 2");
  EXPECT_EQ(error("sum", {x}, {"rows"}), "sum: axis must be ints, not str");
  EXPECT_EQ(error("bitwise_and", {x, x}),
            "bitwise_and on cpu:0: takes bool or integers, not float32");
  EXPECT_EQ(error("take", {x, x}, {0}),
            "take: indices must be integers, not float32");
  EXPECT_EQ(error("full", {300}, {1, tp::kDtypeOf<int8_t>}),
            "full on cpu:0: the scalar 300 does not fit in int8");
  EXPECT_THAT(error("zeros", {}, {Shape{1L << 40, 1L << 40}}),
              HasSubstr("more than 2^63 bytes"));
  EXPECT_THAT(error("zeros", {}, {Shape(65, 1)}),
              HasSubstr("past the limit of 64"));
}

TEST(Table, EverySampleRunsOnTheCpu) {
  size_t samples = 0;
  for (size_t i = 0; const TpOp* op = tp::api->op_at(i); ++i) {
    std::vector<TpKind> kinds;
    for (const TpParam* param : std::span(op->params, op->num_params)) {
      if (param->kind >= TP_OPERAND) kinds.push_back(param->kind);
    }
    const bool bits = std::string_view(op->name).starts_with("bitwise");
    for (size_t j = 0; const TpSample* sample = tp::api->op_sample(op, j);
         ++j, ++samples) {
      std::vector<tp::Tensor> owners(sample->num_inputs);
      std::vector<const TpTensor*> inputs;
      for (size_t k = 0; k < owners.size(); ++k) {
        const TpKind kind = kinds[std::min(k, kinds.size() - 1)];
        const DLDataType dtype = kind == TP_MASK    ? tp::kDtypeOf<bool>
                                 : kind == TP_BYTES ? tp::kDtypeOf<uint8_t>
                                 : kind == TP_INDICES || bits
                                     ? tp::kDtypeOf<int32_t>
                                     : tp::kDtypeOf<float>;
        if (sample->shapes[k].kind != TP_NONE) {
          owners[k] = tp::Op("ones")({}, {sample->shapes[k], dtype});
        }
        // A matrix of ones is singular.
        if (k == 0 && std::string_view(op->name).starts_with("linalg.") &&
            owners[k]->rank >= 2) {
          const tp::Ints plane = owners[k].shape().last(2);
          owners[k] =
              owners[k] * tp::Op("eye")({}, {plane[0], plane[1], 0, dtype});
        }
        inputs.push_back(owners[k].get());
      }
      std::vector<tp::Tensor> results(op->num_results);
      const TpCall call = {sizeof call,       op,
                           nullptr,           inputs.data(),
                           inputs.size(),     sample->attrs,
                           sample->num_attrs, tp::Out(results),
                           results.size()};
      EXPECT_EQ(ErrorOf([&] { tp::Check(tp::api->run(nullptr, &call)); }),
                "no error");
    }
  }
  EXPECT_GT(samples, 500);
}

}  // namespace
}  // namespace tensorplug::testing
