// The compile hook, on programs of several ops. The op cases try each op alone.

#include <fmt/format.h>

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "tensorplug/jit.hpp"
#include "tests/conformance/case.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/layout.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"
#include "tests/conformance/text.h"

namespace tp::conformance {
namespace {

// Sums of this many products of numbers up to 7 are exact in every float.
constexpr int64_t kSide = 5;
// Longer than any tile, with a tail.
constexpr int64_t kLong = 65537;

std::string IrOf(const Jit& jit, const Tensors& args, TpStage stage) {
  std::vector<TpType> types;
  types.reserve(args.size());
  for (const Tensor& arg : args) types.push_back(TypeOf(*arg.get()));
  return jit.Ir(types, stage);
}

Tensors UploadAll(const std::vector<Array>& arrays, const Device& device) {
  Tensors tensors;
  for (const Array& array : arrays) tensors.push_back(Upload(array, device));
  return tensors;
}

// Compiles first, so that an error there is not blamed on a run.
void Compile(const Jit& jit, const Tensors& args) {
  BeginStep("the program\n" + IrOf(jit, args, TP_STAGE_OPTIMIZED));
  try {
    IrOf(jit, args, TP_STAGE_DEVICE);
  } catch (const Error& error) {
    throw Violation(kCompiles, "an executable, or TP_DECLINED", error.what());
  }
}

// Runs `body` jitted on the tested device and op by op on the reference, with
// three sets of arguments. `make` gives the body for either device.
void ExpectAgrees(const TestedDevice& tested,
                  const std::function<Body(const Device&)>& make,
                  const std::vector<Shape>& shapes) {
  const Jit jit(make(tested.device()));
  const Body reference = make(Reference());
  std::vector<std::pair<Array, Tensor>> earlier;
  for (uint64_t run = 0; run < 3; ++run) {
    std::vector<Array> arrays;
    Tensors args;
    for (const Shape& shape : shapes) {
      arrays.push_back(tested.SmallIntegers(shape, 10 * run + arrays.size()));
      const bool offset = run == 1 && tested.Declares(TP_DEVICE_STRIDED);
      args.push_back(UploadAs(arrays.back(),
                              offset ? Layout::kOffset : Layout::kDense,
                              tested.device()));
    }
    if (run == 0) Compile(jit, args);
    const Tensors found = jit(args);
    const Tensors expected = reference(UploadAll(arrays, Reference()));
    for (size_t i = 0; i < args.size(); ++i) {
      ExpectSame(kProgramMemory, arrays[i], Download(args[i]));
    }
    for (const auto& [values, result] : earlier) {
      ExpectSame(kProgramMemory, values, Download(result));
    }
    for (size_t i = 0; i < found.size(); ++i) {
      earlier.emplace_back(Download(expected[i]), found[i]);
      ExpectSame(kProgramValues, earlier.back().first, Download(found[i]));
    }
  }
}

void ExpectAgrees(const TestedDevice& tested, const Body& body,
                  const std::vector<Shape>& shapes) {
  ExpectAgrees(tested, [&](const Device&) { return body; }, shapes);
}

Body Chain(const Op& binary_op) {
  return [binary_op](const Tensors& args) -> Tensors {
    const Tensor first = binary_op({args[0], args[1]});
    return {binary_op({binary_op({first, 2}), args[0]}), first};
  };
}

void Chains(TestedDevice& tested) {
  RequireHook(tested.hooks().compile, "compile");
  const Body chain = Chain(tested.BinaryOp());
  for (const Shape& shape : {Shape{7}, Shape{}, Shape{0, 3}, Shape{kLong}}) {
    ExpectAgrees(tested, chain, {shape, shape});
  }
  ExpectAgrees(tested, chain, {{3, 1, 17}, {5, 1}});
}

// Only `supports` is asked, since nothing runs.
void Refusals(TestedDevice& tested) {
  RequireHook(tested.hooks().compile, "compile");
  RequireHook(tested.hooks().supports, "supports");
  static const TpOp* const kUnknownOp = [] {
    const TpOpRow row = {.struct_size = sizeof row,
                         .signature = "kit.stranger(x)",
                         .doc = "An op that no device knows."};
    const TpOp* op = nullptr;
    Check(api->op_register(&row, &op));
    return op;
  }();
  BeginStep("supports, asked about an op that no device knows");
  const Tensor x = Upload(tested.SmallIntegers({7}), tested.device());
  const TpTensor* input = x.get();
  TpTensor slot = *input;
  slot.payload = nullptr;
  TpTensor* result = &slot;
  const TpCall call = {.struct_size = sizeof call,
                       .op = kUnknownOp,
                       .device = tested.device().get(),
                       .inputs = &input,
                       .num_inputs = 1,
                       .results = &result,
                       .num_results = 1};
  try {
    const HookScope running("supports");
    Check(tested.hooks().supports(tested.device()->state, &call));
  } catch (const Error& error) {
    if (error.code() == TP_DECLINED && *error.what() != '\0') return;
    throw Violation(kCompiles, "TP_DECLINED with a reason",
                    fmt::format("code {}: \"{}\"",
                                static_cast<int>(error.code()), error.what()));
  }
}

void Constants(TestedDevice& tested) {
  RequireHook(tested.hooks().compile, "compile");
  const Op binary_op = tested.BinaryOp();
  for (const Layout layout : kLayouts) {
    if (layout != Layout::kDense && !tested.Declares(TP_DEVICE_STRIDED)) break;
    const Array values =
        Fitted(tested.SmallIntegers({kSide, kSide}, 99), layout);
    const auto make = [&](const Device& device) -> Body {
      return [&, constant = UploadAs(values, layout, device)](
                 const Tensors& args) -> Tensors {
        const Tensor combined = binary_op({args[0], constant});
        if (!IsInexact(values.dtype)) return {combined};
        return {combined, Op("matmul")({args[0], constant})};
      };
    };
    ExpectAgrees(tested, make, {{kSide, kSide}});
  }
}

// Every value is a square matrix of whole numbers from 0 to 7.
Tensors RandomProgram(uint64_t seed, Tensors values) {
  constexpr int kSteps = 12;
  uint64_t draws = 0;
  const auto draw = [&](size_t bound) { return Hash(seed, draws++) % bound; };
  const Op maximum("maximum");
  const auto step = [&](const Tensor& a, const Tensor& b) {
    switch (draw(7)) {
      case 0:
        return a * b;
      case 1:
        return maximum({a, b}) - b;
      case 2:
        return a * 2;
      case 3:
        return Op("matmul")({a, b});
      case 4:
        return Op("permute_dims")({a}, {Shape{1, 0}});
      case 5:
        return Op("sum")({a}, {draw(2), Attr(), true}) + b;
      default:
        return a + b;
    }
  };
  for (int i = 0; i < kSteps; ++i) {
    const Tensor a = values[values.size() - 1 - draw(2)];
    const Tensor b = values[draw(values.size())];
    // |min(x, 12) - 5| keeps the values small, and yet varied.
    const Tensor x = Op("minimum")({step(a, b), 12});
    values.push_back(maximum({x - 5, 5 - x}));
  }
  return {values.back(), values[draw(values.size())]};
}

void Random(TestedDevice& tested) {
  RequireHook(tested.hooks().compile, "compile");
  if (!IsInexact(tested.dtype())) {
    throw Unsupported("the device holds no floats");
  }
  for (uint64_t seed = 0; seed < 8; ++seed) {
    ExpectAgrees(tested,
                 [&](const Tensors& args) { return RandomProgram(seed, args); },
                 {{kSide, kSide}, {kSide, kSide}});
  }
}

// Each variable's new value is computed before the last use of its old value,
// so a device that overwrites the old buffer too early gives a wrong result.
void Replacements(TestedDevice& tested) {
  RequireHook(tested.hooks().compile, "compile");
  const Op binary_op = tested.BinaryOp();
  for (const int64_t length : {int64_t{7}, kLong}) {
    const auto run = [&](const Device& device) {
      Variable a(Upload(tested.SmallIntegers({length}, 1), device));
      Variable b(Upload(tested.SmallIntegers({length}, 2), device));
      const Body body = [&](const Tensors& args) -> Tensors {
        const Tensor old = a.Read();
        a.Assign(binary_op({b.Read(), args[0]}));
        b.Assign(binary_op({old, 1}));
        return {binary_op({old, args[0]})};
      };
      const Jit jit(body);
      const Tensors args = {Upload(tested.SmallIntegers({length}, 3), device)};
      const bool jitted = &device == &tested.device();
      if (jitted) Compile(jit, args);
      Tensors seen = {a.Read()};
      for (int i = 0; i < 3; ++i) {
        seen.push_back((jitted ? jit(args) : body(args))[0]);
      }
      seen.insert(seen.end(), {a.Read(), b.Read()});
      return seen;
    };
    const Tensors expected = run(Reference());
    const Tensors found = run(tested.device());
    for (size_t i = 0; i < found.size(); ++i) {
      ExpectSame(kReplaces, Download(expected[i]), Download(found[i]));
    }
  }
}

void Failure(TestedDevice& tested) {
  RequireHook(tested.hooks().compile, "compile");
  const Op binary_op = tested.BinaryOp();
  const Array before = tested.SmallIntegers({7});
  Variable variable(Upload(before, tested.device()));
  const Jit jit([&](const Tensors& args) -> Tensors {
    const Tensor next = binary_op({variable.Read(), 1});
    variable.Assign(next);
    return {Op("take")({next, args[0]})};
  });
  const Tensors args = {tested.UploadIndices({7})};
  Compile(jit, args);
  try {
    Download(jit(args)[0]);
    throw Violation(kProgramErrors, "an error for index 7 of 7", "success");
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("take") == std::string_view::npos) {
      throw Violation(kProgramErrors, "a message with the node's origin, take",
                      error.what());
    }
  }
  // The variable must keep its value. The runtime checks the index before the
  // run, unless the device has TP_DEVICE_ATOMIC_RUNS and so checks it itself.
  try {
    ExpectSame(kProgramErrors, before, Download(variable.Read()));
  } catch (const Error& error) {
    throw Violation(kProgramErrors, "the variable's old value", error.what());
  }
  tested.Drain();
  tested.ExpectWorks(kProgramErrors);
}

void Text(TestedDevice& tested) {
  RequireHook(tested.hooks().compile, "compile");
  const Jit jit(Chain(tested.BinaryOp()));
  const Tensor x = Upload(tested.SmallIntegers({7}), tested.device());
  Compile(jit, {x, x});
  const std::string text = IrOf(jit, {x, x}, TP_STAGE_DEVICE);
  if (!IsUtf8(text)) throw Violation(kProgramText, "UTF-8", text);
}

using Function = std::unique_ptr<TpFunction, void (*)(TpFunction*)>;

// Jit does not give out its function, which function_plan needs.
Function Traced(const Body& body, const Tensor& arg) {
  const TpType type = TypeOf(*arg.get());
  TpContext tracing = {.struct_size = sizeof tracing};
  Tensors traced(1);
  Check(api->trace_begin(&type, 1, {}, &tracing.recorder, Out(traced)));
  const std::unique_ptr<TpRecorder, void (*)(TpRecorder*)> trace(
      tracing.recorder, api->recorder_free);
  const ContextScope scope(&tracing);
  const Tensors results = body(traced);
  TpFunction* function = nullptr;
  Check(api->trace_end(&tracing, trace.get(), Lend(results), &function));
  return {function, api->function_free};
}

// Plans an update of a variable, whose old value a run would replace. It does
// so again after a run, since the first value may share its memory between
// components, which protects it.
void Plan(TestedDevice& tested) {
  RequireHook(tested.hooks().compile, "compile");
  const Op binary_op = tested.BinaryOp();
  Array value = tested.SmallIntegers({7, kSide}, 1);
  const Array argument = tested.SmallIntegers({7, kSide}, 2);
  Variable variable(Upload(value, tested.device()));
  const Tensors args = {Upload(argument, tested.device())};
  const Function update = Traced(
      [&](const Tensors& traced) -> Tensors {
        variable.Assign(binary_op({variable.Read(), traced[0]}));
        return {};
      },
      args[0]);
  for (int round = 0; round < 2; ++round) {
    BeginStep("an update of a variable that is planned, but not run");
    spy.plan_calls = 0;
    Check(api->function_plan(nullptr, update.get(), Lend(args)));
    if (spy.plan_calls == 0) {
      throw Unsupported("the device does not shard, or has no plan hook");
    }
    ExpectSame(kProgramText, value, Download(variable.Read()));
    ExpectSame(kProgramText, argument, Download(args[0]));
    std::string text;
    Check(api->function_text(nullptr, update.get(), TP_STAGE_DEVICE,
                             TP_FORMAT_TEXT, SinkTo(text)));
    if (!IsUtf8(text)) throw Violation(kProgramText, "UTF-8", text);

    BeginStep("an update of a variable that is run after it was planned");
    Check(api->function_call(nullptr, update.get(), Lend(args), nullptr, 0));
    value = Download(binary_op(UploadAll({value, argument}, Reference())));
    ExpectSame(kProgramValues, value, Download(variable.Read()));
  }
}

void Threads(TestedDevice& tested) {
  tested.RequireConcurrentUse();
  RequireHook(tested.hooks().compile, "compile");
  const Body chain = Chain(tested.BinaryOp());
  const Jit jit(chain);
  const auto work = [&](uint64_t seed) {
    const std::vector<Array> arrays = {
        tested.SmallIntegers({kLong}, seed),
        tested.SmallIntegers({kLong}, seed + 10)};
    const Array expected = Download(chain(UploadAll(arrays, Reference()))[0]);
    const Tensors args = UploadAll(arrays, tested.device());
    for (int round = 0; round < 8; ++round) {
      ExpectSame(kThreads, expected, Download(jit(args)[0]));
    }
  };
  ExpectAgrees(tested, chain, {{kLong}, {kLong}});
  work(0);
  BeginStep("one program, run from 4 threads at once");
  std::vector<std::future<void>> callers;
  for (uint64_t seed = 1; seed <= 4; ++seed) {
    callers.push_back(std::async(std::launch::async, work, seed));
  }
  for (std::future<void>& caller : callers) caller.get();
}

constexpr Case kCases[] = {
    {"program.supports", kCompiles, Refusals},
    {"program.chain", kProgramValues, Chains},
    {"program.constants", kProgramValues, Constants},
    {"program.random", kProgramValues, Random},
    {"program.replaces", kReplaces, Replacements},
    {"program.failure", kProgramErrors, Failure},
    {"program.text", kProgramText, Text},
    {"program.plan", kProgramText, Plan},
    {"program.threads", kThreads, Threads},
};

}  // namespace

std::span<const Case> ProgramCases() { return kCases; }

}  // namespace tp::conformance
