// What the fuzzers found, in words that outlast changes to their input format.

#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "plugins/parallel/mpi/announcement.h"
#include "tensorplug/jit.hpp"

namespace tp {
namespace {

TEST(Findings, ReduceToLikeTakesOnlyTheShapeOfLike) {
  const Device pair("parallel(cpu, cpu)");
  const Tensor x = Tensor::FromVector<float>({1, 2}, {2}, pair);
  const Tensor like = Tensor::FromVector<int8_t>({3, 4}, {2}, pair);
  const Tensors parts = Unpack(Op("reduce_to_like")({x, like}, {0}));
  EXPECT_EQ(parts[0].ToVector<float>(), (std::vector<float>{2, 4}));
  EXPECT_EQ(parts[1].ToVector<float>(), (std::vector<float>{0, 0}));
}

// It added an offset to a null pointer, which only a sanitizer sees.
TEST(Findings, SvdOfAStackOfEmptyMatrices) {
  Tensors factors(3);
  Op("linalg.svd").Run(factors, {Tensor::FromVector<float>({}, {2, 0, 2})});
  EXPECT_EQ(factors[2].ToVector<float>(),
            (std::vector<float>{1, 0, 0, 1, 1, 0, 0, 1}));
}

// The next call took the dtype that was asked about for that of its result.
TEST(Findings, AQuestionAboutAKernelChangesNoCall) {
  const Device cpu("cpu(threads=1)");
  const Op floor("floor");
  bool has = false;
  Check(api->device_has_kernel(cpu.get(), floor.get(), kDtypeOf<float>,
                               kDtypeOf<uint8_t>, &has));
  const Tensor x = Tensor::FromVector<float>({1.5}, {1}, cpu);
  EXPECT_EQ(floor({x}).ToVector<float>(), std::vector<float>{1});
}

TEST(Findings, PlanningRefusesANullArgument) {
  const Device sharded("sharded(parallel(cpu, cpu))");
  const TpType type = {sharded.get(), kDtypeOf<float>};
  TpRecorder* trace = nullptr;
  Tensors args(1);
  Check(api->trace_begin(&type, 1, {}, &trace, Out(args)));
  TpFunction* function = nullptr;
  Check(api->trace_end(nullptr, trace, Lend(args), &function));
  api->recorder_free(trace);
  args[0] = {};
  EXPECT_THROW(Check(api->function_plan(nullptr, function, Lend(args))), Error);
  api->function_free(function);
}

TEST(Findings, TheShardedDevicesOwnOpWritesToNoInput) {
  const Device sharded("sharded(parallel(cpu, cpu))");
  const Tensor x = Tensor::FromVector<float>({1}, {1});
  const std::vector<int64_t> none = {0, 0};
  const Tensor marker = Op("zeros")({}, {none, kDtypeOf<bool>});
  const std::vector<int64_t> row = {1, 0, 1, 1};
  EXPECT_THROW(Op("sharded.local")({x, marker, x + x}, {"assign", 1, row}),
               Error);
  EXPECT_EQ(x.ToVector<float>(), std::vector<float>{1});
}

// Each of these throws if `verify` takes the CPU's result for a wrong one.
TEST(Findings, VerifyAllowsForTheRangeOfANorm) {
  const auto row = [](const std::vector<float>& values) {
    return Tensor::FromVector(values, {2}, Device("verify(cpu)"));
  };
  const Op layer_norm("nn.layer_norm");
  const Op rms_norm("nn.rms_norm");
  // The squares overflow, they underflow, and `eps` underflows.
  EXPECT_NO_THROW(layer_norm({row({1, 3e22}), row({1, INFINITY})}));
  EXPECT_NO_THROW(rms_norm({row({2e-38, 2e-38})}, {0.0}));
  EXPECT_NO_THROW(layer_norm({row({1, 1})}, {1e-300}));
  // A normalised element underflows.
  EXPECT_NO_THROW(rms_norm({row({1e-35, 1e15}), row({1e30, 1})}));
}

TEST(Findings, VerifyAllowsForScoresThatRoundToATie) {
  const auto matrix = [](const std::vector<float>& values, int64_t rows) {
    return Tensor::FromVector(values, {rows, std::ssize(values) / rows},
                              Device("verify(cpu)"));
  };
  EXPECT_NO_THROW(
      Op("nn.attention")({matrix({1, 1}, 1), matrix({1e20, 1e10, 1e20, 0}, 2),
                          matrix({1, 1e37}, 2)}));
}

TEST(Findings, VerifyAllowsForSuchATieInAGradient) {
  const auto matrix = [](const std::vector<float>& values) {
    return Tensor::FromVector(values, {1, std::ssize(values) / 2, 2},
                              Device("verify(cpu)"));
  };
  const Tensor k = matrix({1e20, 1e10, 1e20, 0});
  const Tensor ones = matrix({1, 1});
  Tensors gradients(3);
  const Op backward("nn.attention_backward");
  EXPECT_NO_THROW(
      backward.Run(gradients, {ones, k, matrix({1, 2, 3, 4}), ones}));
}

TEST(Findings, VerifyAllowsForAComplexProductThatUnderflowsOnTheWay) {
  const Tensor x = Tensor::FromVector<float>({1e-30, 1e-30, 1e38, 1e38, 1e38},
                                             {5}, Device("verify(cpu)"));
  const Tensor z = Op("astype")({x}, {DLDataType{kDLComplex, 64, 1}});
  EXPECT_NO_THROW(Op("prod")({z}));
}

// A summary without its runs must not be read past its end.
TEST(Findings, ADamagedMessageBetweenRanksIsRefused) {
  const parallel::Announcement call = {.shapes = {2, 3}};
  const std::string whole = parallel::Summary(call).Encode();
  const size_t runs = 3 * sizeof(int64_t);
  std::vector<std::string> damaged = {whole + '\0'};
  for (size_t size = 0; size < whole.size(); ++size) {
    damaged.push_back(whole.substr(0, size));
  }
  damaged.push_back(whole.substr(0, whole.size() - runs - sizeof(size_t)) +
                    std::string(sizeof(size_t), '\0'));
  for (const std::string& message : damaged) {
    EXPECT_THROW(parallel::Summary(call).Append(message), Error);
  }
}

}  // namespace
}  // namespace tp
