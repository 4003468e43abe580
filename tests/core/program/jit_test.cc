// Tracing and running programs, from C and from C++.

#include "tensorplug/jit.hpp"

#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using tp::api;
using tp::Tensors;

TEST(CApi, TracesShowsAndCallsAFunction) {
  const int64_t length = 2;
  const TpType type = {.dtype = tp::kDtypeOf<float>, .shape = {&length, 1}};
  const TpLocator locator = {[](void*) { return "model.c:7"; }, nullptr};
  TpContext context = {.struct_size = sizeof context};
  TpTensor* arg = nullptr;
  ASSERT_EQ(api->trace_begin(&type, 1, locator, &context.recorder, &arg),
            nullptr);
  EXPECT_NE(arg->flags & TP_TENSOR_TRACED, 0U);
  const TpTensor* inputs[] = {arg, arg};
  TpTensor* square = nullptr;
  const TpCall call = {.struct_size = sizeof call,
                       .op = api->op_find("multiply"),
                       .inputs = inputs,
                       .num_inputs = 2,
                       .results = &square,
                       .num_results = 1};
  ASSERT_EQ(api->run(&context, &call), nullptr);
  TpFunction* function = nullptr;
  ASSERT_EQ(api->trace_end(&context, context.recorder, {&square, 1}, &function),
            nullptr);
  api->recorder_free(context.recorder);
  api->release(arg);
  api->release(square);

  std::string text;
  ASSERT_EQ(api->function_text(nullptr, function, TP_STAGE_TRACED,
                               TP_FORMAT_TEXT, tp::SinkTo(text)),
            nullptr);
  EXPECT_THAT(text, HasSubstr("model.c:7"));
  const Tensors right = {Vector({2, 3})};
  const Tensors wrong = {Vector({2})};
  EXPECT_TRUE(api->function_accepts(function, tp::Lend(right)));
  EXPECT_FALSE(api->function_accepts(function, tp::Lend(wrong)));
  EXPECT_FALSE(api->function_accepts(function, {}));
  Tensors results(2);
  const auto run = [&](const Tensors& args, size_t num_results) {
    return ErrorOf([&] {
      tp::Check(api->function_call(nullptr, function, tp::Lend(args),
                                   tp::Out(results), num_results));
    });
  };
  EXPECT_THAT(run(wrong, 1), HasSubstr("float32[2]"));
  EXPECT_THAT(run(right, 2), HasSubstr("result"));
  EXPECT_EQ(run(right, 1), "no error");
  api->function_free(function);
  EXPECT_EQ(results[0].ToVector<float>(), (Floats{4, 9}));
}

TEST(Jit, KeepsTheSignaturesThatWereUsedLast) {
  int traces = 0;
  const tp::Jit twice(
      [&](const Tensors& args) -> Tensors {
        ++traces;
        return {args[0] * 2};
      },
      2);
  std::vector<int> counts;
  for (const size_t length : {1, 2, 1, 3, 1, 2}) {
    EXPECT_EQ(twice({Vector(Floats(length, 4))})[0].ToVector<float>(),
              Floats(length, 8));
    counts.push_back(traces);
  }
  EXPECT_EQ(counts, (std::vector{1, 2, 2, 3, 3, 4}));
  EXPECT_THAT(ErrorOf([&] { twice({1.5}); }),
              HasSubstr("a host scalar is on no device"));
  const tp::Jit outer(
      [&](const Tensors& x) -> Tensors { return {x[0] + twice({1.5})[0]}; });
  EXPECT_EQ(outer({Vector({1})})[0].ToVector<double>()[0], 4);
}

TEST(Jit, IsInlinedInAnotherAndRecoversFromAThrow) {
  bool fail = true;
  const tp::Jit outer([&](const Tensors& x) {
    const tp::Jit inner([&](const Tensors& y) -> Tensors {
      if (fail) throw tp::Error(TP_ABORTED, "not now");
      return {x[0] * y[0]};
    });
    return inner({x[0] + 1});
  });
  EXPECT_EQ(ErrorOf([&] { outer({Vector({3})}); }), "not now");
  fail = false;
  EXPECT_EQ(outer({Vector({3})})[0].ToVector<float>(), Floats{12});
}

TEST(Jit, ServesThreadsThatEvictEachOthersPrograms) {
  const tp::Tensor one = Vector({1});
  const tp::Jit next(
      [&](const Tensors& args) -> Tensors { return {args[0] * 2 + one}; }, 2);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (size_t t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (size_t i = 0; i < 50; ++i) {
        const size_t length = 1 + (t + i / 5) % 3;
        EXPECT_EQ(next({Vector(Floats(length, 3))})[0].ToVector<float>(),
                  Floats(length, 7));
      }
    });
  }
}

TEST(Partition, AnOpThatIsNotCompiledRunsOnTheHostBetweenPieces) {
  AllowFallbacks("floor on compiler:*");
  const tp::Device device(tp::LoadPlugin(COMPILER_PLUGIN));
  const tp::Jit jit([](const Tensors& args) -> Tensors {
    return {tp::Op("floor")({args[0] * 2 + 0.25}) - args[0]};
  });
  const tp::Tensor x = Vector({1, 2.5}, device);
  EXPECT_THAT(ErrorOf([&] { jit({x}, &kNoFallback); }), StartsWith("floor"));
  const int64_t before = Fallbacks("floor", device);
  const tp::Tensor y = jit({x})[0];
  EXPECT_EQ(y->device, device.get());
  EXPECT_EQ(y.ToVector<float>(), (Floats{1, 2.5}));
  EXPECT_EQ(Fallbacks("floor", device), before + 1);
  const std::vector types = {tp::TypeOf(*x.get())};
  EXPECT_THAT(jit.Ir(types, TP_STAGE_PARTITIONED),
              HasSubstr("it has no unit for this"));
  const std::string code = jit.Ir(types, TP_STAGE_DEVICE);
  EXPECT_THAT(code, HasSubstr("code: multiply add\n"));
  EXPECT_THAT(code, HasSubstr("code: subtract\n"));
}

TEST(Partition, AProgramThatIsDeclinedRunsOpByOp) {
  FakePlugin& fake = WithKernels({{"add", AddKernel}});
  fake.hooks.supports = [](void*, const TpCall*) -> TpError* {
    return nullptr;
  };
  fake.hooks.compile = Decline;
  const tp::Jit jit([](const Tensors& args) -> Tensors {
    return {args[0] + args[0] + args[0]};
  });
  const tp::Tensor x = Vector({1, 2}, fake.Load());
  EXPECT_EQ(jit({x}, &kNoFallback)[0].ToVector<float>(), (Floats{3, 6}));
  EXPECT_EQ(x.ToVector<float>(), (Floats{1, 2}));
}

// Adds once a second thread has arrived here too.
TpError* MeetAndAdd(void* state, const TpContext* context, const TpCall* call) {
  static std::mutex mutex;
  static std::condition_variable changed;
  static int arrivals = 0;
  std::unique_lock lock(mutex);
  const int complete = (arrivals++ / 2 + 1) * 2;
  changed.notify_all();
  if (!changed.wait_for(lock, std::chrono::seconds(20),
                        [&] { return arrivals >= complete; })) {
    return api->error_new(TP_DEADLINE_EXCEEDED, "nobody else came");
  }
  return AddKernel(state, context, call);
}

TEST(Partition, IndependentPiecesOnTwoDevicesRunAtOnce) {
  constexpr size_t kLength = 1 << 18;
  Tensors args;
  for (const float value : {1.0F, 2.0F}) {
    FakePlugin& fake = WithKernels({{"add", MeetAndAdd}});
    args.push_back(Vector(Floats(kLength, value), fake.Load()));
  }
  const tp::Device cpu("cpu");
  const tp::Jit jit([&](const Tensors& x) -> Tensors {
    return {(x[0] + x[0]).To(cpu) * (x[1] + x[1]).To(cpu)};
  });
  for (int run = 0; run < 3; ++run) {
    EXPECT_EQ(jit(args)[0].ToVector<float>(), Floats(kLength, 8));
  }
}

std::atomic<int> threads_given = 0;

TEST(Partition, DevicesThatRunSideBySideShareTheCpus) {
  FakePlugin& fake = WithKernels(
      {{"add", [](void* state, const TpContext* context, const TpCall* call) {
          threads_given = context->threads;
          return AddKernel(state, context, call);
        }}});
  const Floats ones(1 << 17, 1);
  const Tensors args = {Vector(ones, tp::Device("cpu")),
                        Vector(ones, tp::Device("cpu(threads=2)")),
                        Vector(ones, fake.Load())};
  const tp::Jit doubled([](const Tensors& x) -> Tensors {
    return {x[0] + x[0], x[1] + x[1], x[2] + x[2]};
  });
  setenv("TENSORPLUG_THREADS", "8", 1);
  const Tensors results = doubled(args);
  unsetenv("TENSORPLUG_THREADS");
  EXPECT_EQ(threads_given, 4);
  for (const tp::Tensor& x : results) {
    EXPECT_EQ(x.ToVector<float>(), Floats(ones.size(), 2));
  }
}

TEST(HostCall, RunsAtEveryCallAndIsReleasedWithItsProgram) {
  const auto seen = std::make_shared<Floats>();
  const tp::Device device = FakePlugin::New().Load();
  {
    const tp::Jit jit([&](const Tensors& args) -> Tensors {
      const tp::Body note = [seen](const Tensors& x) -> Tensors {
        EXPECT_STREQ(x[0]->device->kind, "cpu");
        seen->push_back(x[0].ToVector<float>()[0]);
        if (seen->back() < 0) throw tp::Error(TP_ABORTED, "negative");
        return {x[0] * 10};
      };
      const TpType type = tp::TypeOf(*args[0].get());
      return {tp::HostCall(note, {args[0] + 1}, {type})[0] + 1};
    });
    EXPECT_EQ(jit({Vector({1}, device)})[0].ToVector<float>(), Floats{21});
    EXPECT_THAT(ErrorOf([&] { jit({Vector({-2}, device)}); }),
                HasSubstr("negative"));
    EXPECT_EQ(jit({Vector({2}, device)})[0]->device, device.get());
    EXPECT_EQ(*seen, (Floats{2, -1, 3}));
  }
  EXPECT_EQ(seen.use_count(), 1);
}

TEST(Jit, AHundredThousandOpsNeedNoDeepStack) {
  const tp::Jit jit([](const Tensors& args) -> Tensors {
    tp::Tensor x = args[0];
    for (int i = 0; i < 100000; ++i) x = x + args[0];
    return {x};
  });
  EXPECT_EQ(jit({Vector({1})})[0].ToVector<float>(), Floats{100001});
}

}  // namespace
}  // namespace tensorplug::testing
