// Tapes through gradient.hpp, and what the C functions refuse.

#include "tensorplug/gradient.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <thread>
#include <vector>

#include "tests/harness/fake_plugin.h"

namespace tp {
namespace {

using tensorplug::testing::ErrorOf;
using testing::ElementsAre;
using testing::HasSubstr;

Tensor Doubles(const std::vector<double>& values) {
  return Tensor::FromVector(values, {std::ssize(values)});
}

std::vector<double> Values(const Tensor& tensor) {
  return tensor.ToVector<double>();
}

TEST(Tape, GivesGradientsOfTensorsAndVariables) {
  const Tensor x = Doubles({1, 2});
  const Tensor unused = Doubles({0});
  const Variable w(Doubles({3, 4}));
  Tape tape;
  tape.Watch(x);
  tape.Watch(unused);
  const Tensor y = tape.Record([&] { return w.Read() * x * w.Read(); });
  const Tensors found =
      tape.Gradient({y}, {x, unused}, {w.get()}, {Doubles({1, 10})});
  EXPECT_THAT(Values(found[0]), ElementsAre(9, 160));
  EXPECT_FALSE(found[1]);
  EXPECT_THAT(Values(found[2]), ElementsAre(6, 160));
}

TEST(Tape, IgnoresVariablesUnlessAsked) {
  const Variable w(Doubles({3}));
  Tape tape(0);
  const Tensor y = tape.Record([&] { return w.Read() * 2; });
  EXPECT_FALSE(tape.Gradient({y}, {}, {w.get()})[0]);
}

TEST(Tape, NestsInAJittedFunction) {
  const Jit hessian_times([](const Tensors& args) {
    const Tensor& x = args[0];
    Tape forward(TP_TAPE_FORWARD);
    forward.Watch(x, args[1]);
    return Tensors{forward.Tangent(forward.Record([&] {
      Tape reverse;
      reverse.Watch(x);
      return reverse.Gradient({reverse.Record([&] { return x * x * x; })},
                              {x})[0];
    }))};
  });
  EXPECT_THAT(Values(hessian_times({Doubles({1, 2}), Doubles({1, 10})})[0]),
              ElementsAre(6, 120));
}

TEST(Tape, UsesAGivenDerivative) {
  const Tensor x = Doubles({2});
  Tape tape;
  tape.Watch(x);
  const Tensors y = tape.Record([&] {
    const auto backward = [](const Tensors& given) {
      return Tensors{given[0] * (given[1] + given[2] * 10)};
    };
    return WithDerivative(backward, {x}, {x * 3});
  });
  EXPECT_THAT(Values(tape.Gradient(y, {x})[0]), ElementsAre(62));
}

TEST(Tape, NeitherRunsNorFreesALongChainByRecursion) {
  constexpr int kLength = 100000;
  const Tensor x = Doubles({1});
  const Tensor factor = Doubles({1.00001});
  Tape tape(TP_TAPE_PERSISTENT);
  tape.Watch(x);
  const Tensor y = tape.Record([&] {
    Tensor product = x;
    for (int i = 0; i < kLength; ++i) product = product * factor;
    return product;
  });
  EXPECT_NEAR(Values(tape.Gradient({y}, {x})[0])[0], std::pow(1.00001, kLength),
              1e-9);
}

TEST(Tape, OfEachThreadSeesOnlyItsOwnOps) {
  const Tensor x = Doubles({1});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int factor = 1; factor <= 4; ++factor) {
    threads.emplace_back([&x, factor] {
      for (int i = 0; i < 100; ++i) {
        Tape tape;
        tape.Watch(x);
        const Tensor y = tape.Record([&] { return x * factor; });
        EXPECT_THAT(Values(tape.Gradient({y}, {x})[0]), ElementsAre(factor));
      }
    });
  }
}

TEST(RegisteredOp, IsDifferentiatedThroughItsDecomposition) {
  TpOpRow row{};
  row.struct_size = sizeof row;
  row.signature = "test.square(x)";
  row.decompose = [](const TpContext* context, const TpCall* call) {
    return Guard([&] {
      const ContextScope scope(context);
      const Tensor x(call->inputs[0]);
      call->results[0] = (x * x).release();
    });
  };
  const TpOp* op = nullptr;
  Check(api->op_register(&row, &op));
  const Tensor x = Doubles({3});
  Tape tape;
  tape.Watch(x);
  const Tensor y = tape.Record([&] { return Op(op->name)({x}); });
  EXPECT_THAT(Values(tape.Gradient({y}, {x})[0]), ElementsAre(6));
}

TEST(RegisteredOp, IsBlamedForAWrongShape) {
  TpOpRow row{};
  row.struct_size = sizeof row;
  row.signature = "test.misshapen(x)";
  row.decompose = [](const TpContext*, const TpCall* call) -> TpError* {
    call->results[0] = api->retain(call->inputs[0]);
    return nullptr;
  };
  row.derivative = [](const TpContext*, const TpCall*, const TpTensor*, size_t,
                      TpTensor** result) -> TpError* {
    *result = Doubles({1, 2, 3}).release();
    return nullptr;
  };
  const TpOp* op = nullptr;
  Check(api->op_register(&row, &op));
  const Tensor x = Doubles({1, 2});
  Tape tape;
  tape.Watch(x);
  const Tensor y = tape.Record([&] { return Op(op->name)({x}); });
  EXPECT_EQ(ErrorOf([&] { tape.Gradient({y}, {x}); }),
            "gradient: the derivative of test.misshapen for input 0: expected "
            "shape (2,), but got (3,)");
}

TEST(Tape, KnowsWhatItTracksAndWhatItMissed) {
  const Tensor x = Doubles({1, 2});
  Tape tape;
  tape.Watch(x);
  const TpContext context = {.struct_size = sizeof context,
                             .recorder = tape.get()};
  const Tensor doubled = tape.Record([&] { return x * 2; });
  const Tensor missed = x * 3;
  EXPECT_EQ(api->tape_tracks(&context, x.get()), TP_TRACKED_SOURCE);
  EXPECT_EQ(api->tape_tracks(&context, doubled.get()), TP_TRACKED_RESULT);
  EXPECT_EQ(api->tape_tracks(&context, missed.get()), TP_UNTRACKED);
  EXPECT_EQ(api->tape_tracks(&context, nullptr), TP_UNTRACKED);
  EXPECT_EQ(api->tape_tracks(nullptr, x.get()), TP_UNTRACKED);

  TpMissedCall call = {.struct_size = sizeof call,
                       .inputs = Lend({&x, 1}),
                       .results = Lend({&missed, 1})};
  std::thread other([&] {
    for (int i = 0; i < 100; ++i)
      EXPECT_EQ(api->tape_missed(tape.get(), &call), nullptr);
  });
  for (int i = 0; i < 100; ++i) tape.Record([&] { return x * doubled; });
  other.join();
  EXPECT_EQ(api->tape_tracks(&context, missed.get()), TP_TRACKED_SOURCE);
  const Tensor y = tape.Record([&] { return doubled + missed; });
  EXPECT_THAT(ErrorOf([&] { tape.Gradient({y}, {x}); }),
              HasSubstr("another thread"));

  call.inputs.data = nullptr;
  EXPECT_THAT(ErrorOf([&] { Check(api->tape_missed(tape.get(), &call)); }),
              HasSubstr("is null"));
  EXPECT_THAT(ErrorOf([&] { Check(api->tape_missed(nullptr, &call)); }),
              HasSubstr("is null"));
}

TEST(Tape, RefusesMisuse) {
  const Tensor x = Doubles({1});
  Tape reverse;
  Tape forward(TP_TAPE_FORWARD);
  EXPECT_THAT(ErrorOf([] { Tape(TP_TAPE_FORWARD | TP_TAPE_PERSISTENT); }),
              HasSubstr("do not go together"));
  EXPECT_EQ(ErrorOf([&] { reverse.Watch({}); }),
            "watch: argument `tensor` is null");
  EXPECT_THAT(ErrorOf([&] { reverse.Watch(1.0); }), HasSubstr("host scalar"));
  EXPECT_EQ(ErrorOf([&] { reverse.Watch(x, x); }),
            "watch: a tangent is for forward mode only");
  EXPECT_EQ(ErrorOf([&] { forward.Watch(x); }),
            "watch: argument `tangent` is null");
  EXPECT_THAT(ErrorOf([&] { forward.Watch(x, 1.0); }),
              HasSubstr("but got a host scalar"));
  EXPECT_EQ(ErrorOf([&] { forward.Gradient({x}, {x}); }),
            "gradient: needs a tape in reverse mode");
  EXPECT_EQ(ErrorOf([&] { reverse.Tangent(x); }),
            "tangent: needs a tape in forward mode");
  EXPECT_EQ(ErrorOf([&] { reverse.Gradient({x}, {}, {nullptr}); }),
            "gradient: argument `variable` is null");
  EXPECT_EQ(
      ErrorOf([] { Check(api->tape_gradient(nullptr, nullptr, nullptr)); }),
      "gradient: argument `tape` is null");
  EXPECT_THAT(ErrorOf([&] { reverse.Gradient({x}, {x}, {}, {x, x}); }),
              HasSubstr("one seed for each target"));
}

}  // namespace
}  // namespace tp
