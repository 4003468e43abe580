// Variables under threads and failures.

#include <gmock/gmock.h>

#include <optional>
#include <string>
#include <thread>

#include "tensorplug/jit.hpp"
#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

using ::testing::HasSubstr;
using tp::api;
using tp::Tensors;

TEST(Variable, LosesNoUpdateAndShowsNoneHalfDone) {
  constexpr size_t kLength = 1000;
  constexpr int kRounds = 100;
  tp::Variable total(Vector(Floats(kLength)));
  const tp::Jit step([&](const Tensors&) -> Tensors {
    total.Assign(total.Read() + 1);
    return {};
  });
  {
    const auto repeat = [](auto body) {
      return std::jthread([body] {
        for (int i = 0; i < kRounds; ++i) body();
      });
    };
    const std::jthread threads[] = {
        repeat([&] { step({}); }), repeat([&] { step({}); }),
        repeat([&] { total.AssignAdd(1); }), repeat([&] {
          const Floats values = total.Read().ToVector<float>();
          EXPECT_EQ(values, Floats(kLength, values[0]));
        })};
  }
  EXPECT_EQ(total.Read().ToVector<float>(), Floats(kLength, 3 * kRounds));
}

TEST(Variable, ProgramsThatUseTwoInOppositeOrdersDoNotDeadlock) {
  tp::Variable a(Vector({0}));
  tp::Variable b(Vector({0}));
  const auto move = [](tp::Variable& from, tp::Variable& to) {
    const tp::Jit step([&](const Tensors&) -> Tensors {
      from.AssignAdd(-1);
      to.AssignAdd(1);
      return {from.Read() + to.Read()};
    });
    for (int i = 0; i < 200; ++i) {
      EXPECT_EQ(step({})[0].ToVector<float>(), Floats{0});
    }
  };
  {
    const std::jthread other([&] { move(a, b); });
    move(b, a);
  }
  EXPECT_EQ(a.Read().ToVector<float>(), Floats{0});
}

TEST(Variable, LivesAsLongAsAProgramUsesIt) {
  std::optional<tp::Variable> count(Vector({0}));
  const tp::Jit step([&](const Tensors&) -> Tensors {
    count->AssignAdd(1);
    return {count->Read()};
  });
  step({});
  count.reset();
  EXPECT_EQ(step({})[0].ToVector<float>(), Floats{2});
}

TEST(Variable, AnUpdateStepReusesItsBuffer) {
  tp::Variable weights(Vector(Floats(1 << 16)));
  const tp::Jit step([&](const Tensors& args) -> Tensors {
    weights.Assign(weights.Read() * 0.5 + args[0]);
    return {};
  });
  const Tensors args = {Vector({2})};
  step(args);
  const void* buffer = weights.Read()->payload;
  for (int i = 0; i < 3; ++i) {
    step(args);
    EXPECT_EQ(weights.Read()->payload, buffer);
  }
  EXPECT_EQ(weights.Read().ToVector<float>(), Floats(1 << 16, 3.75));
}

int polls_left = 0;

TEST(Variable, AStepIsAllOldOrAllNewWhereverItIsInterrupted) {
  const TpContext context = {.struct_size = sizeof context,
                             .interrupted = [] { return polls_left-- <= 0; }};
  const tp::Device cpu("cpu");
  for (const tp::Device& device :
       {cpu, tp::Device("parallel(cpu, cpu)"), FakePlugin::New().Load()}) {
    tp::Variable first(Vector({0}, device));
    tp::Variable second(Vector({0}, cpu));
    const tp::Jit step([&](const Tensors&) -> Tensors {
      const tp::Tensor moved = (first.Read() + 1).To(cpu) * 2;
      second.AssignAdd(moved);
      first.AssignAdd(1);
      return {};
    });
    int interruptions = 0;
    for (bool stopped = true; stopped;) {
      polls_left = interruptions;
      try {
        step({}, &context);
        stopped = false;
      } catch (const tp::Error& error) {
        ASSERT_EQ(error.code(), TP_CANCELLED);
        ++interruptions;
      }
      EXPECT_EQ(first.Read().ToVector<float>(), Floats{stopped ? 0.F : 1.F});
      EXPECT_EQ(second.Read().ToVector<float>(), Floats{stopped ? 0.F : 2.F});
    }
    if (device.get() != cpu.get()) {
      EXPECT_GE(interruptions, 2);
    }
  }
}

TEST(Variable, ABodyThatRunsUnderATapeWritesAllOrNothing) {
  tp::Variable count(Vector({0}));
  bool fails = false;
  const tp::Jit step([&](const Tensors&) -> Tensors {
    count.AssignAdd(1);
    if (fails) throw tp::Error(TP_ABORTED, "stopped halfway");
    return {count.Read()};
  });
  TpContext taped = {.struct_size = sizeof taped};
  tp::Check(api->tape_new(0, &taped.recorder));
  EXPECT_EQ(step({}, &taped)[0].ToVector<float>(), Floats{1});
  fails = true;
  EXPECT_EQ(ErrorOf([&] { step({}, &taped); }), "stopped halfway");
  EXPECT_EQ(count.Read().ToVector<float>(), Floats{1});
  api->recorder_free(taped.recorder);
}

// A device whose programs fail with `kCode`. For TP_DATA_LOSS they first
// overwrite what they replace.
template <TpCode kCode>
tp::Device Failing() {
  FakePlugin& fake = FakePlugin::New();
  fake.hooks.supports = [](void*, const TpCall*) -> TpError* {
    return nullptr;
  };
  fake.hooks.compile = [](void*, const TpContext*, const TpProgram* program,
                          TpExecutable* result) -> TpError* {
    result->state = const_cast<TpProgram*>(program);
    result->run = [](void* state, const TpContext*, const TpCall* call) {
      const int32_t replaced = static_cast<TpProgram*>(state)->replaces[0];
      if (kCode == TP_DATA_LOSS && replaced != TP_NO_VALUE) {
        *static_cast<float*>(call->inputs[replaced]->payload) = -1;
      }
      return api->error_new(kCode, "the power failed");
    };
    return nullptr;
  };
  return fake.Load();
}

std::string FailToUpdate(tp::Variable& variable) {
  const tp::Jit step([&](const Tensors&) -> Tensors {
    variable.AssignAdd(1);
    return {};
  });
  return ErrorOf([&] { step({}); });
}

TEST(Variable, KeepsItsValueIfACallFailsBeforeOverwritingIt) {
  tp::Variable variable(Vector({1, 2}, Failing<TP_UNAVAILABLE>()));
  EXPECT_THAT(FailToUpdate(variable), HasSubstr("the power failed"));
  EXPECT_EQ(variable.Read().ToVector<float>(), (Floats{1, 2}));
}

TEST(Variable, IsUnreadableAfterAFailureThatOverwroteItUntilAssigned) {
  const tp::Device device = Failing<TP_DATA_LOSS>();
  tp::Variable variable(Vector({1, 2}, device));
  EXPECT_THAT(FailToUpdate(variable), HasSubstr("the power failed"));
  EXPECT_THAT(ErrorOf([&] { variable.Read(); }), HasSubstr("the power failed"));
  variable.Assign(Vector({3, 4}, device));
  EXPECT_EQ(variable.Read().ToVector<float>(), (Floats{3, 4}));
}

TEST(Variable, ASnapshotSurvivesAFailureThatOverwrites) {
  tp::Variable variable(Vector({1, 2}, Failing<TP_DATA_LOSS>()));
  const tp::Tensor snapshot = variable.Read();
  EXPECT_THAT(FailToUpdate(variable), HasSubstr("the power failed"));
  EXPECT_EQ(snapshot.ToVector<float>(), (Floats{1, 2}));
}

TEST(Variable, AStepOfSeveralProcessesRunsOnceEvenIfItFailsAsDeclined) {
  static FakePlugin& fake = FakePlugin::New();
  fake.table.open = [](TpDevice* device) -> TpError* {
    device->state = &fake;
    device->total_components = device->num_components + 1;
    return nullptr;
  };
  fake.hooks.run_together = [](void*, const TpContext*, TpError* (*body)(void*),
                               void* argument) { return body(argument); };
  tp::Variable variable(Vector({1}, fake.Load()));
  const tp::Tensor value = variable.Read();
  const TpType type = tp::TypeOf(*value.get());
  TpRecorder* trace = nullptr;
  tp::Tensor traced;
  tp::Check(api->trace_begin(&type, 1, {}, &trace, traced.out()));
  const TpContext tracing = {.struct_size = sizeof(TpContext),
                             .recorder = trace};
  variable.Assign(traced, &tracing);
  TpFunction* step = nullptr;
  tp::Check(api->trace_end(nullptr, trace, {}, &step));
  api->recorder_free(trace);

  int runs = 0;
  const auto decline = [](void* count) {
    ++*static_cast<int*>(count);
    return api->error_new(TP_DECLINED, "not today");
  };
  TpError* error = api->function_run_body(nullptr, step, decline, &runs);
  EXPECT_NE(error, nullptr);
  EXPECT_EQ(runs, 1);
  api->error_free(error);
  api->function_free(step);
}

}  // namespace
}  // namespace tensorplug::testing
