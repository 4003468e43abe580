// The structs that callers allocate: of other sizes, and with bad contents.

#include <gmock/gmock.h>

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::HasSubstr;
using tp::api;

// What lies past the size is there, so that reading it would show.
template <typename Struct>
Struct CutAt(Struct whole, size_t size) {
  whole.struct_size = size;
  return whole;
}

TEST(Growth, EveryLinkOfAContextIsReadAsFarAsItsSize) {
  const tp::Tensor x = Vector({1}, FakePlugin::New().Load());
  const auto forbids = [&](const TpContext* parent) {
    const TpContext child = {.struct_size = sizeof child, .parent = parent};
    return ErrorOf([&] { tp::Op("add")({x, x}, {}, {}, &child); }) !=
           "no error";
  };
  EXPECT_TRUE(forbids(Resized(kNoFallback, 1)));
  TpContext wild = kNoFallback;
  wild.recorder = reinterpret_cast<TpRecorder*>(&wild);
  wild.reserved = &x;
  const TpContext shorter = CutAt(wild, offsetof(TpContext, recorder));
  const TpContext shortest = CutAt(wild, offsetof(TpContext, threads));
  EXPECT_TRUE(forbids(&shorter));
  EXPECT_FALSE(forbids(&shortest));
}

TEST(Growth, ACallMayBeShorterOrLonger) {
  for (const int words : {-1, 1}) {
    const tp::Tensor x = Vector({2});
    const TpTensor* input = x.get();
    tp::Tensor result;
    const TpCall call = {.struct_size = sizeof call,
                         .op = api->op_find("negative"),
                         .inputs = &input,
                         .num_inputs = 1,
                         .results = result.out(),
                         .num_results = 1};
    tp::Check(api->run(nullptr, Resized(call, words)));
    EXPECT_EQ(result.ToVector<float>(), Floats{-2});
    EXPECT_EQ(x.ToVector<float>(), Floats{2});
  }
}

TEST(Growth, MemoryFiguresAreWrittenAsFarAsTheirSize) {
  TpMemory figures = {offsetof(TpMemory, cached), 7, 7, 7};
  tp::Check(api->device_memory(FakePlugin::New().Load().get(), &figures));
  EXPECT_EQ(figures.struct_size, offsetof(TpMemory, cached));
  EXPECT_EQ(figures.in_use, -1);
  EXPECT_EQ(figures.cached, 7);
}

// sum(x + 1, axis=[0], keepdims=True) of one float, replacing x.
struct Piece {
  Piece() = default;
  Piece(const Piece&) = delete;

  std::string Run(const TpProgram* given) const {
    std::string text;
    const std::string error = ErrorOf([&] {
      TpFunction* raw = nullptr;
      tp::Check(api->function_of(given, nullptr, &raw));
      const std::shared_ptr<TpFunction> function(raw, api->function_free);
      const tp::Tensor x = Vector({2});
      tp::Tensor y;
      tp::Check(
          api->function_call(nullptr, raw, tp::Lend({&x, 1}), y.out(), 1));
      text = y.ToString(TP_PRINT_VALUES);
    });
    return text.empty() ? error : text;
  }

  static constexpr DLDataType kFloat = tp::kDtypeOf<float>;
  int64_t length = 1;
  int64_t axis = 0;
  float one = 1;
  TpValue x = {sizeof x, kFloat, {&length, 1}};
  TpValue literal = {sizeof literal, kFloat, {}, nullptr, &one};
  TpValue y = x;
  const TpValue* values[4] = {&x, &literal, &y, &y};
  int32_t inputs[3] = {0, 1, 2};
  TpAttr attrs[3] = {tp::Attr(tp::Ints(&axis, 1)), tp::Attr(kFloat),
                     tp::Attr(true)};
  TpNode add = {sizeof add, api->op_find("add"), inputs, 2, nullptr, 0, 2,
                "add"};
  TpNode sum = {sizeof sum, api->op_find("sum"), inputs + 2, 1, attrs, 3, 3,
                "sum"};
  const TpNode* nodes[2] = {&add, &sum};
  int32_t results[2] = {3, 2};
  int32_t replaces[2] = {0, 0};
  TpProgram program = {sizeof program, values, 4,       1, nodes, 2,
                       results,        1,      replaces};
};

TEST(Growth, AProgramAndItsPartsMayBeShorterOrLonger) {
  for (const int words : {-1, 0, 1}) {
    Piece piece;
    piece.values[0] = Resized(piece.x, words);
    piece.nodes[1] = Resized(piece.sum, words);
    EXPECT_EQ(piece.Run(Resized(piece.program, words)), "[3.]");
  }
}

TEST(FunctionOf, SaysWhichRuleAProgramBreaks) {
  using Spoil = void (*)(Piece&);
  const std::pair<Spoil, const char*> cases[] = {
      {[](Piece& p) { p.program.num_args = 5; },
       "it has 5 arguments, but only 4 values"},
      {[](Piece& p) { p.program.values = nullptr; }, "values is null"},
      {[](Piece& p) { p.program.num_nodes = 1 << 30; }, "past the limit of"},
      {[](Piece& p) { p.program.results = nullptr; }, "results is null"},
      {[](Piece& p) { p.values[2] = nullptr; }, "values[2]: it is null"},
      {[](Piece& p) { p.x.dtype.bits = 200; }, "values[0]: no dtype has"},
      {[](Piece& p) { p.x.shape.data = nullptr; }, "values[0]: shape is null"},
      {[](Piece& p) { p.length = -2; }, "a negative dimension"},
      {[](Piece& p) { p.literal.shape = p.x.shape; }, "a literal has rank 0"},
      {[](Piece& p) { p.add.op = nullptr; }, "nodes[0]: op is null"},
      {[](Piece& p) { p.add.op = api->op_find("assign"); },
       "assign is not pure"},
      {[](Piece& p) { p.inputs[1] = 3; }, "nodes[0]: it reads value 3"},
      {[](Piece& p) { p.inputs[1] = -2; }, "nodes[0]: it reads value -2"},
      {[](Piece& p) { p.sum.num_attrs = 2; }, "sum has 3 attributes, not 2"},
      {[](Piece& p) { p.attrs[0].ints.data = nullptr; },
       "axis is a null pointer"},
      {[](Piece& p) { p.sum.result = 2; }, "nodes[1]: its result 2"},
      {[](Piece& p) { p.sum.result = INT32_MAX; }, "its result 2147483647"},
      {[](Piece& p) { p.results[0] = 0; }, "results[0]: value 0 is no node's"},
      {[](Piece& p) { p.replaces[0] = 1; }, "results[0]: it replaces value 1"},
      {[](Piece& p) { p.program.num_results = 2; },
       "results[1]: it replaces value 0"},
      {[](Piece& p) { p.y.shape = {}; }, "float32[] cannot replace float32[1]"},
      // The ops' own rules come with the first call.
      {[](Piece& p) { p.axis = 1; }, "sum: axis 1 is out of range"},
      {[](Piece& p) { p.inputs[1] = TP_NO_VALUE; }, "input x2 is missing"},
  };
  for (const auto& [spoil, message] : cases) {
    Piece piece;
    spoil(piece);
    EXPECT_THAT(piece.Run(&piece.program), HasSubstr(message));
  }
}

TEST(Open, RefusesComponentsThatLieOutsideTheTotal) {
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.close = nullptr;
  fake.table.open = [](TpDevice* device) -> TpError* {
    device->first_component = 1;
    return nullptr;
  };
  EXPECT_THAT(ErrorOf([&] { fake.Load(); }),
              HasSubstr("do not lie within total_components 0"));
}

}  // namespace
}  // namespace tensorplug::testing
