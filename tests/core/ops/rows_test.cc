// What a row can say that no op of the table needs, tried on rows of its own.

#include <gmock/gmock.h>

#include <vector>

#include "core/ops/expr.h"
#include "core/ops/rules.h"
#include "tensorplug/gradient.hpp"

namespace tensorplug {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <typename T>
tp::Tensor Vector(const std::vector<T>& values) {
  return tp::Tensor::FromVector(values, {std::ssize(values)});
}

tp::Tensors RunAll(const TpOp& op, const tp::Tensors& inputs) {
  tp::Tensors results(op.num_results);
  const TpCall call = {.struct_size = sizeof call,
                       .op = &op,
                       .inputs = tp::Lend(inputs).data,
                       .num_inputs = inputs.size(),
                       .results = tp::Out(results),
                       .num_results = results.size()};
  tp::Check(tp::api->run(tp::current_context, &call));
  return results;
}

TEST(Row, MayDecomposeIntoSeveralResults) {
  const OpDef def = {.signature = "rows.square_and_total(x, /)",
                     .shape =
                         [](Call& call) {
                           call.AddResult(call.dtype(), {});
                           return SameShape(call);
                         },
                     .decompose_all =
                         [](const Scope& s) {
                           const Expr x = s.input(0);
                           const Expr both[] = {x * x, s.Run<"sum">({x})};
                           return ValuesOf(both);
                         },
                     .results = 2};
  const Op& op = *AddOp(def, {}).value();
  const tp::Tensors x = {Vector<float>({2, 3})};
  const tp::Jit jitted([&](const tp::Tensors& in) { return RunAll(op, in); });
  for (const bool jit : {false, true}) {
    const auto run = [&] { return jit ? jitted(x) : RunAll(op, x); };
    EXPECT_THAT(run()[0].ToVector<float>(), ElementsAre(4, 9));
    EXPECT_THAT(run()[1].ToVector<float>(), ElementsAre(5));
    tp::Tape tape;
    tape.Watch(x[0]);
    EXPECT_THAT(tape.Gradient(tape.Record(run), x)[0].ToVector<float>(),
                ElementsAre(5, 7));
  }
  EXPECT_THAT(jitted.Ir({tp::TypeOf(*x[0].get())}, TP_STAGE_PARTITIONED),
              HasSubstr("multiply"));
}

TEST(Row, MayRewriteAnyNumberOfLists) {
  const OpDef def = {
      .signature =
          "rows.lists(a: ints, b: ints, c: ints, d: ints, e: ints, f: ints)",
      .shape =
          [](Call& call) {
            for (size_t i = 0; i < call.attrs.size(); ++i) {
              call.SetInts(i, Dims(9, IntsOf(call.attrs[i]).back()));
            }
            return OkStatus();
          },
      .decompose =
          [](const Scope& s) {
            int64_t digits = 0;
            for (const TpAttr& attr : s.call.attrs) {
              digits = 10 * digits + IntsOf(attr)[0];
            }
            return s.Run<"full">({digits}, {Ints(), s.call.dtype()});
          }};
  ASSERT_TRUE(AddOp(def, {}).ok());
  const std::vector<int64_t> list = {9, 5};
  EXPECT_THAT(
      tp::Op("rows.lists")({}, {1, 2, 3, 4, list, 6}).ToVector<double>(),
      ElementsAre(123456));
}

}  // namespace
}  // namespace tensorplug
