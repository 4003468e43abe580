// Ops that a plugin or a program adds to the table.

#include <gmock/gmock.h>

#include <cstdint>
#include <string>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

TEST(Registration, ADecompositionServesEveryDevice) {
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

}  // namespace
}  // namespace tensorplug::testing
