// Finding kernels, calling them and checking what they did.

#include <gmock/gmock.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::HasSubstr;

tp::Tensor AddDonating(const tp::Tensor& a, const tp::Tensor& b) {
  const TpTensor* inputs[] = {a.get(), b.get()};
  tp::Tensor sum;
  const TpCall call = {.struct_size = sizeof call,
                       .op = tp::api->op_find("add"),
                       .inputs = inputs,
                       .num_inputs = 2,
                       .results = sum.out(),
                       .num_results = 1,
                       .donated = 1};
  tp::Check(tp::api->run(nullptr, &call));
  return sum;
}

TEST(Kernel, IsDonatedAnInputOnlyIfNothingElseHoldsIt) {
  FakePlugin& fake = WithKernels({{"add", AddKernel}});
  {
    const tp::Tensor a = Vector({1}, fake.Load());
    const tp::Tensor b = a + a;
    EXPECT_NE(AddDonating(tp::Tensor(a.get()), b)->payload, a->payload);
    EXPECT_NE(AddDonating(a, a)->payload, a->payload);
    const tp::Tensor sum = AddDonating(a, b);
    EXPECT_EQ(sum->payload, a->payload);
    EXPECT_EQ(sum.ToVector<float>(), Floats{3});
  }
  EXPECT_EQ(fake.deallocations, 4);
}

uint64_t last_donated = 0;

TpError* RecordDonation(void*, const TpContext*, const TpCall* call) {
  static float result = 0;
  last_donated = call->donated;
  call->results[0]->payload = &result;
  return nullptr;
}

// The payload of a slice points into that of its input.
TEST(Kernel, IsDonatedNeitherASubBufferNorItsWhole) {
  const TpKernel slice = [](void*, const TpContext*,
                            const TpCall* call) -> TpError* {
    call->results[0]->payload =
        static_cast<float*>(call->inputs[0]->payload) + 1;
    return nullptr;
  };
  static std::array<std::array<float, 2>, 16> blocks;
  static size_t used = 0;
  FakePlugin& fake = WithKernels({{"slice", slice}, {"add", RecordDonation}});
  fake.hooks.copy_to_device = [](void*, const TpContext*, const void*,
                                 TpTensor* result) -> TpError* {
    result->payload = &blocks.at(used++);
    return nullptr;
  };
  fake.hooks.deallocate = [](void*, void*) {};
  const tp::Device device = fake.Load();
  const tp::Tensor whole = Vector({1, 2}, device);
  const tp::Tensor other = Vector({3}, device);
  const auto is_donated = [&](const tp::Tensor& x) {
    AddDonating(x, other);
    return last_donated != 0;
  };
  const auto part_of = [](const tp::Tensor& x) {
    return tp::Op("slice")({x},
                           {std::vector<int64_t>{1}, std::vector<int64_t>{2},
                            std::vector<int64_t>{1}});
  };
  {
    const tp::Tensor part = part_of(whole);
    EXPECT_FALSE(is_donated(part));
    EXPECT_FALSE(is_donated(whole));
  }
  EXPECT_TRUE(is_donated(whole));
  const tp::Tensor last_holder = part_of(Vector({1, 2}, device));
  EXPECT_TRUE(is_donated(last_holder));
}

TEST(Kernel, IsBlamedForABadResult) {
  FakePlugin& fake = WithKernels(
      {{"abs",
        [](void*, const TpContext*, const TpCall*) -> TpError* {
          return nullptr;
        }},
       {"exp", [](void*, const TpContext*, const TpCall* call) -> TpError* {
          call->results[0]->payload = std::malloc(1);
          call->results[0]->shape[0] = 9;
          return nullptr;
        }}});
  const tp::Tensor x = Vector({1}, fake.Load());
  const std::string blame =
      "the " + fake.kind + " plugin is at fault: its kernel ";
  EXPECT_THAT(ErrorOf([&] { tp::Op("abs")({x}); }),
              HasSubstr(blame + "set no payload"));
  EXPECT_THAT(ErrorOf([&] { tp::Op("exp")({x}); }),
              HasSubstr(blame + "gave shape (9,) for (1,)"));
  EXPECT_EQ(fake.deallocations, 1);
}

TEST(Kernel, MayGiveTwoResultsOnePayloadWhereTensorsNeverChange) {
  const TpKernel both = [](void*, const TpContext*, const TpCall* call) {
    call->results[0]->payload = std::calloc(1, sizeof(float));
    call->results[1]->payload = call->results[0]->payload;
    return static_cast<TpError*>(nullptr);
  };
  FakePlugin& fake = WithKernels({{"linalg.slogdet", both}});
  const auto x = tp::Tensor::FromVector<float>({1}, {1, 1}, fake.Load());
  const TpTensor* input = x.get();
  std::vector<tp::Tensor> results(2);
  const TpCall call = {.struct_size = sizeof call,
                       .op = tp::api->op_find("linalg.slogdet"),
                       .inputs = &input,
                       .num_inputs = 1,
                       .results = tp::Out(results),
                       .num_results = 2};
  tp::Check(tp::api->run(&kNoFallback, &call));
  results.clear();
  EXPECT_EQ(fake.deallocations, 1);
}

TEST(FindKernel, IsAskedAgainAfterAnErrorButNotAfterDeclining) {
  AllowFallbacks("multiply on fake*");
  static TpCode answer;
  FakePlugin& fake = WithKernels({{"add", AddKernel}, {"multiply", AddKernel}});
  fake.hooks.find_kernel = [](void* state, const TpOp* op, DLDataType operands,
                              DLDataType result, TpKernel* kernel, void** own) {
    FakePlugin::FindKernel(state, op, operands, result, kernel, own);
    return answer == TpCode{} ? nullptr : tp::api->error_new(answer, "busy");
  };
  const tp::Device device = fake.Load();
  const tp::Tensor x = Vector({3}, device);
  answer = TP_UNAVAILABLE;
  EXPECT_EQ(ErrorOf([&] { x + x; }), "add on " + fake.kind + ":0: busy");
  answer = {};
  EXPECT_EQ((x + x).ToVector<float>(), Floats{6});
  EXPECT_EQ(Fallbacks("add", device), 0);

  answer = TP_DECLINED;
  EXPECT_EQ((x * x).ToVector<float>(), Floats{9});
  const int queries = fake.kernel_queries;
  EXPECT_EQ((x * x).ToVector<float>(), Floats{9});
  EXPECT_EQ(fake.kernel_queries, queries);
}

// The first call on a device takes the general path, and the second the
// shortcut.
TEST(Shortcut, GivesTheSameResultsAndErrorsAsTheGeneralPath) {
  AllowFallbacks("add on fake*");
  const TpKernel kernels[] = {
      AddKernel,
      [](void*, const TpContext*, const TpCall*) {
        return tp::api->error_new(TP_ABORTED, "no");
      },
      Decline,
      [](void*, const TpContext*, const TpCall*) -> TpError* {
        return nullptr;
      },
      [](void*, const TpContext*, const TpCall* call) -> TpError* {
        call->results[0]->payload = std::malloc(1);
        call->results[0]->shape[0] = 9;
        return nullptr;
      },
      [](void*, const TpContext*, const TpCall* call) {
        call->results[0]->payload = call->inputs[1]->payload;
        return tp::api->error_new(TP_ABORTED, "halfway");
      }};
  for (const TpKernel kernel : kernels) {
    FakePlugin& fake = WithKernels({{"add", kernel}});
    const tp::Device device = fake.Load();
    const auto outcome = [&] {
      std::string text;
      const int before = fake.deallocations;
      const std::string error = ErrorOf([&] {
        const tp::Tensor a = Vector({1, 2}, device);
        const tp::Tensor sum = AddDonating(a, Vector({3, 4}, device));
        text = sum.ToString() + (sum->payload == a->payload ? " in place" : "");
      });
      return error + text + std::to_string(fake.deallocations - before);
    };
    const std::string general = outcome();
    EXPECT_EQ(outcome(), general);
  }
}

TEST(Shortcut, AgreesWithTheRulesForEveryMapAndDtype) {
  const tp::Device device("cpu(threads=3)");
  const auto values = tp::Tensor::FromVector<float>({1, 0, 3}, {3}, device);
  int compared = 0;
  for (size_t i = 0; const TpOp* op = tp::api->op_at(i); ++i) {
    const auto is_operand = [](const TpParam* param) {
      return param->kind == TP_OPERAND;
    };
    if (op->num_results != 1 ||
        !std::all_of(op->params, op->params + op->num_params, is_operand)) {
      continue;
    }
    DLDataType dtype;
    for (size_t j = 0; tp::api->dtype_at(j, &dtype); ++j) {
      tp::Tensor x;
      ErrorOf([&] { x = tp::Op("astype")({values}, {dtype}); });
      if (!x) continue;
      // A tape that watches nothing changes only the path.
      TpContext taped = {.struct_size = sizeof taped};
      tp::Check(tp::api->tape_new(0, &taped.recorder));
      const auto outcome = [&](const TpContext* context) {
        std::string text;
        const std::string error = ErrorOf([&] {
          text =
              tp::Op(op->name)(std::vector(op->num_params, x), {}, {}, context)
                  .ToString();
        });
        return error + text;
      };
      const std::string general = outcome(&taped);
      EXPECT_EQ(outcome(nullptr), general) << op->name;
      compared += general.starts_with("no error") ? 1 : 0;
      tp::api->recorder_free(taped.recorder);
    }
  }
  EXPECT_GT(compared, 800);
}

TEST(Shortcut, LeavesMixedInputsToTheGeneralPath) {
  const tp::Tensor x = Vector({1, 2});
  EXPECT_EQ((x + x).ToVector<float>(), (Floats{2, 4}));
  EXPECT_EQ((x + Vector({1})).ToVector<float>(), (Floats{2, 3}));
  EXPECT_EQ(
      (x + tp::Tensor::FromVector<double>({1, 1}, {2})).ToVector<double>(),
      (std::vector<double>{2, 3}));
  const tp::Device other("cpu(threads=1)");
  EXPECT_THAT(ErrorOf([&] { x + x.To(other); }), HasSubstr("cannot mix"));
  EXPECT_THAT(ErrorOf([&] { tp::Op("add")({x, x}, {}, other); }),
              HasSubstr("cannot mix"));
  EXPECT_EQ(ErrorOf([&] { tp::Op("add")({x, x}, {1}); }),
            "add: takes 0 attributes, not 1");
  EXPECT_EQ(ErrorOf([&] { tp::Op("add")({x, {}}); }),
            "add: input x2 is missing");
}

TEST(Copy, GoesThroughTheHostWithoutAFallbackIfTheKernelDeclines) {
  const tp::Device device = WithKernels({{"copy", Decline}}).Load();
  EXPECT_EQ(Vector({1, 2}, device)
                .To(device, TP_COPY_ALWAYS, &kNoFallback)
                .ToVector<float>(),
            (Floats{1, 2}));
}

TEST(Unshard, JoinsOnADeviceThatOnlyCompiles) {
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.supports = [](void*, const TpCall*) -> TpError* {
    return nullptr;
  };
  fake.hooks.compile = [](void*, const TpContext*, const TpProgram* program,
                          TpExecutable*) {
    return tp::api->error_new(TP_ABORTED, "asked for %s",
                              program->nodes[0]->op->name);
  };
  fake.Load();
  const tp::Device pair("parallel(" + fake.kind + ", " + fake.kind + ")");
  tp::Tensor joined;
  EXPECT_THAT(ErrorOf([&] {
                tp::Check(tp::api->unshard(nullptr, Vector({1}, pair).get(), 0,
                                           joined.out()));
              }),
              HasSubstr("asked for concat"));
}

}  // namespace
}  // namespace tensorplug::testing
