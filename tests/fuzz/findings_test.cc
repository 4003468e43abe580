// What the fuzzers found, in words that outlast changes to their input format.

#include <gtest/gtest.h>

#include <vector>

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

}  // namespace
}  // namespace tp
