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

}  // namespace
}  // namespace tp
