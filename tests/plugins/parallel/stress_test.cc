// The parallel device under several callers, failures and stalls. These tests
// are meant for the sanitizers.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "tensorplug/runtime.hpp"

namespace tp {
namespace {

using std::chrono::milliseconds;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Enough to be handed to the workers.
constexpr int64_t kLarge = 20000;
constexpr int kCallers = 4;
constexpr int kRounds = 25;

Tensor Full(int64_t length, float value, const Device& device = {}) {
  return Tensor::FromVector(std::vector<float>(length, value), {length},
                            device);
}

// The value that all elements have, or else NaN.
float Uniform(const Tensor& x) {
  const std::vector<float> values = x.ToVector<float>();
  const size_t bytes = (values.size() - 1) * sizeof(float);
  const void* first = values.data();
  return std::memcmp(first, values.data() + 1, bytes) == 0 ? values[0] : NAN;
}

void OnThreads(const std::function<void(int caller, int round)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(kCallers);
  for (int caller = 0; caller < kCallers; ++caller) {
    threads.emplace_back([&, caller] {
      for (int round = 0; round < kRounds; ++round) {
        EXPECT_NO_THROW(body(caller, round));
      }
    });
  }
}

struct Mesh {
  const char* spec;
  float leaves;
};

class Stress : public testing::TestWithParam<Mesh> {
 protected:
  const Device device_{GetParam().spec};
  const float leaves_ = GetParam().leaves;
};

TEST_P(Stress, CallersShareTheCollectives) {
  const Tensor shared = Full(kLarge, 1, device_);
  OnThreads([&](int caller, int round) {
    const Tensor x =
        round % 2 == 0 ? shared + caller : Full(7, 1, device_) + caller;
    const auto own = static_cast<float>(caller + 1);
    EXPECT_EQ(Uniform(Op("all_reduce")({x})), own * leaves_);
    EXPECT_EQ(Uniform(Op("all_gather")({Op("reduce_scatter")({x})})),
              own * leaves_);
    EXPECT_EQ(Uniform(Unshard(Op("all_to_all")({x}))), own);
    EXPECT_EQ(Uniform(Op("broadcast_from")({x}, {-1})), own);
  });
}

TEST_P(Stress, CallersShareAProgram) {
  const Tensor x = Shard(Full(kLarge * 6, 1), device_);
  const TpType type = TypeOf(*x.get());
  TpRecorder* trace = nullptr;
  Tensor arg;
  Check(api->trace_begin(&type, 1, {}, &trace, arg.out()));
  const TpContext tracing = {.struct_size = sizeof tracing, .recorder = trace};
  Tensor y = Op("add")({arg, arg}, {}, {}, &tracing);
  for (const char* name : {"sum", "all_reduce", "negative"}) {
    y = Op(name)({y}, {}, {}, &tracing);
  }
  TpFunction* function = nullptr;
  Check(api->trace_end(nullptr, trace, Lend({&y, 1}), &function));
  api->recorder_free(trace);

  OnThreads([&](int caller, int /*round*/) {
    const Tensor input = x * caller;
    Tensor result;
    Check(api->function_call(nullptr, function, Lend({&input, 1}), result.out(),
                             1));
    EXPECT_EQ(Uniform(result), -12.0F * kLarge * caller);
  });
  api->function_free(function);
}

INSTANTIATE_TEST_SUITE_P(
    Meshes, Stress,
    testing::Values(Mesh{"parallel(cpu, cpu)", 2},
                    Mesh{"parallel(cpu, cpu(threads=1), cpu, cpu, cpu, cpu)",
                         6},
                    Mesh{"parallel(parallel(cpu, cpu), cpu)", 3},
                    Mesh{"parallel(cpu, cpu, timeout=100)", 2}),
    [](const auto& info) { return std::to_string(info.index); });

TEST(Lifetime, DevicesOpenAndCloseUnderLoad) {
  OnThreads([](int caller, int /*round*/) {
    const Tensor x =
        Full(kLarge, 1,
             Device(caller % 2 == 0 ? "parallel(cpu, cpu, cpu)"
                                    : "parallel(cpu, timeout=99)"));
    EXPECT_EQ(Uniform(x + x), 2);
  });
}

class Unreliable : public testing::Test {
 protected:
  Unreliable() { LoadPlugin(UNRELIABLE_PLUGIN); }

  // Component 1 reads `order`.
  static Tensor Negate(const Device& device, float order, int64_t length = 1,
                       const TpContext* context = nullptr) {
    return Op("negative")(
        {Pack({Full(length, 1), Full(length, order)}, device)}, {}, {},
        context);
  }
};

TEST_F(Unreliable, AFailureIsTheCallersOwn) {
  for (const char* spec : {"parallel(cpu, unreliable)",
                           "parallel(cpu, unreliable, timeout=100)"}) {
    const Device device(spec);
    OnThreads([&](int caller, int round) {
      const int64_t length = round % 2 == 0 ? kLarge : 1;
      if ((caller + round) % 3 == 0) {
        EXPECT_THAT([&] { Negate(device, 13, length); },
                    ThrowsMessage<Error>(
                        HasSubstr(":0: component 1 (unreliable:0): unlucky")));
      } else {
        EXPECT_EQ(Uniform(Op("all_reduce")({Negate(device, 2, length)})), -3);
      }
    });
  }
}

TEST_F(Unreliable, AStalledJobOutlivesItsCallAndItsDevice) {
  {
    const Device device("parallel(cpu, unreliable, timeout=0.5)");
    EXPECT_THAT([&] { Negate(device, 1500, kLarge); },
                ThrowsMessage<Error>(HasSubstr(
                    "after 0.5 s waiting for component 1 (unreliable:0)")));
  }
  // The job now ends, and closes the device from its own thread.
  std::this_thread::sleep_for(milliseconds(1300));
  const Device again("parallel(cpu, unreliable, timeout=0.5)");
  EXPECT_EQ(Uniform(Op("all_reduce")({Negate(again, 2)})), -3);
}

TEST_F(Unreliable, InterruptionsRaceWithTheEndOfTheWork) {
  const Device device("parallel(cpu, unreliable)");
  const TpContext impatient = {.struct_size = sizeof impatient,
                               .interrupted = [] {
                                 std::this_thread::sleep_for(milliseconds(70));
                                 return true;
                               }};
  std::vector<std::jthread> threads;
  for (int delay = 100; delay < 116; ++delay) {
    threads.emplace_back([&, delay] {
      try {
        const Tensor y = Negate(device, delay, kLarge, &impatient);
        EXPECT_EQ(Uniform(Unpack(y)[1]), -delay);
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), TP_CANCELLED);
      }
      EXPECT_EQ(Uniform(Op("all_reduce")({Negate(device, 2)})), -3);
    });
  }
  threads.clear();
  std::this_thread::sleep_for(milliseconds(100));
}

}  // namespace
}  // namespace tp
