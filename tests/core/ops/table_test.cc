// The table of ops, through the C API: what it lists, and which calls it takes.

#include <gmock/gmock.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::HasSubstr;
using tp::api;
using Shape = std::vector<int64_t>;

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
  for (size_t i = 0; const TpOp* op = api->op_at(i); ++i) {
    std::vector<TpKind> kinds;
    for (const TpParam* param : std::span(op->params, op->num_params)) {
      if (param->kind >= TP_OPERAND) kinds.push_back(param->kind);
    }
    const bool bits = std::string_view(op->name).starts_with("bitwise");
    for (size_t j = 0; const TpSample* sample = api->op_sample(op, j);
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
      EXPECT_EQ(ErrorOf([&] { tp::Check(api->run(nullptr, &call)); }),
                "no error");
    }
  }
  EXPECT_GT(samples, 500);
}

TEST(InternalOps, AreNotInTheTable) {
  for (const char* name : {"transfer", "pack", "unpack", "shard", "unshard",
                           "host_call", "with_derivative"}) {
    EXPECT_EQ(api->op_find(name), nullptr) << name;
    for (size_t i = 0; api->op_at(i) != nullptr; ++i) {
      EXPECT_STRNE(api->op_at(i)->name, name);
    }
  }
}

}  // namespace
}  // namespace tensorplug::testing
