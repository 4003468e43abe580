// Each question about how a device runs an op is asked once.

#include <gmock/gmock.h>

#include <string>
#include <utility>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using tp::api;

int dry_runs = 0;

// x + x, which counts the calls that have no data.
tp::Op Doubling() {
  static const TpOpRow row = {
      .struct_size = sizeof row,
      .signature = "routes.double(x, /)",
      .decompose = [](const TpContext* context, const TpCall* call) {
        const TpTensor* x = call->inputs[0];
        const TpTensor* inputs[] = {x, x};
        TpCall add = *call;
        add.op = api->op_find("add");
        add.inputs = inputs;
        add.num_inputs = 2;
        add.donated = 0;
        TpError* error = api->run(context, &add);
        if (error != nullptr || add.results[0]->payload == nullptr) ++dry_runs;
        return error;
      }};
  if (api->op_find("routes.double") == nullptr) {
    tp::Check(api->op_register(&row, nullptr));
  }
  dry_runs = 0;
  return tp::Op("routes.double");
}

TEST(Route, ADecompositionHasOneDryRunForEachSignature) {
  const tp::Op twice = Doubling();
  const tp::Device device = WithKernels({{"add", AddKernel}}).Load();
  for (const Floats& x : {Floats{1}, Floats{2}, Floats{3, 4}, Floats{5}}) {
    EXPECT_EQ(twice({Vector(x, device)}).ToVector<float>()[0], 2 * x[0]);
  }
  EXPECT_EQ(dry_runs, 2);
  EXPECT_EQ(Fallbacks("routes.double", device), 0);
}

TEST(Route, SoHasOneThatWouldFallBack) {
  const tp::Op twice = Doubling();
  const tp::Tensor x = Vector({1}, FakePlugin::New().Load());
  for (int i = 0; i < 3; ++i) EXPECT_EQ(twice({x}).ToVector<float>()[0], 2);
  EXPECT_EQ(dry_runs, 2);  // The second is for the warning.
  EXPECT_EQ(Fallbacks("routes.double", tp::Device(x->device->name)), 3);
}

TEST(Route, ADryRunThatFailedByChanceIsRepeated) {
  AllowFallbacks("routes.double on *");
  static bool busy = true;
  FakePlugin& fake = WithKernels({{"add", AddKernel}});
  fake.hooks.find_kernel = [](void* state, const TpOp* op, auto... rest) {
    if (std::string(op->name) == "add" && std::exchange(busy, false)) {
      return api->error_new(TP_FAILED_PRECONDITION, "not ready");
    }
    return FakePlugin::FindKernel(state, op, rest...);
  };
  const tp::Op twice = Doubling();
  const tp::Tensor x = Vector({1}, fake.Load());
  for (int i = 0; i < 3; ++i) EXPECT_EQ(twice({x}).ToVector<float>()[0], 2);
  EXPECT_EQ(Fallbacks("routes.double", tp::Device(x->device->name)), 1);
}

TEST(Route, ACompilerThatDeclinedIsNotAskedAgain) {
  AllowFallbacks("add on *");
  static int questions = 0;
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.supports = [](void*, const TpCall* call) {
    if (std::string(call->op->name) == "add") ++questions;
    return api->error_new(TP_DECLINED, "no");
  };
  fake.hooks.compile = [](auto...) { return api->error_new(TP_INTERNAL, "?"); };
  const tp::Tensor x = Vector({1}, fake.Load());
  for (int i = 0; i < 3; ++i) EXPECT_EQ((x + x).ToVector<float>()[0], 2);
  EXPECT_EQ(questions, 1);
}

TEST(Route, AKernelThatDeclinesIsCalledOnceForEachCall) {
  AllowFallbacks("add on *");
  static int calls = 0;
  const TpKernel decline = [](auto...) {
    ++calls;
    return api->error_new(TP_DECLINED, "no");
  };
  const tp::Tensor x = Vector({1}, WithKernels({{"add", decline}}).Load());
  for (int i = 0; i < 3; ++i) EXPECT_EQ((x + x).ToVector<float>()[0], 2);
  EXPECT_EQ(calls, 3);
}

}  // namespace
}  // namespace tensorplug::testing
