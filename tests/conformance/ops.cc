#include "tests/conformance/ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>
#include <utility>

#include "tensorplug/jit.hpp"
#include "tests/conformance/case.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/test_call.h"

namespace tp::conformance {
namespace {

// The rule that a wrong result breaks. The plain call has passed before its
// variations run, so the fault lies in what the variation changed.
const Rule& RuleOf(const TestCall& call) {
  if (call.jitted) return kProgramValues;
  if (call.donated != 0) return kDonation;
  if (call.first_layout) return kStrides;
  return call.fill >= Fill::kOneNan ? kSpecialValues : kValues;
}

bool CanHold(const TestedDevice& tested, const Arguments& arguments) {
  return std::ranges::all_of(arguments.inputs, [&](const auto& input) {
    return !input || tested.Holds(input->dtype);
  });
}

std::vector<Tensor> UploadInputs(const TestedDevice& tested,
                                 const TestCall& call,
                                 const Arguments& arguments) {
  std::vector<Tensor> inputs(arguments.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const std::optional<Array>& input = arguments.inputs[i]) {
      inputs[i] = UploadAs(*input, call.LayoutOf(i), tested.device());
    }
  }
  return inputs;
}

Tensors ApplyJitted(const TestedDevice& tested, const Arguments& arguments,
                    const Tensors& inputs) {
  Tensors present = inputs;
  std::erase_if(present, [](const Tensor& input) { return !input; });
  const Jit jit([&](const Tensors& args) {
    Tensors traced = inputs;
    auto next = args.begin();
    for (Tensor& input : traced) {
      if (input) input = *next++;
    }
    return Apply(arguments, traced, tested.device(), current_context);
  });
  return jit(present, &kNoFallback);
}

// Empty if the device leaves the call to the CPU or cannot hold its result.
Tensors RunOnDevice(const TestedDevice& tested, const TestCall& call,
                    const Arguments& arguments, const Tensors& inputs) {
  try {
    if (call.jitted) return ApplyJitted(tested, arguments, inputs);
    return Apply(arguments, inputs, tested.device(), &kNoFallback,
                 call.donated);
  } catch (const Error& error) {
    // A kernel may fail with the same codes, so match the runtime's messages.
    for (const char* words :
         {"falling back to the CPU is forbidden", "the device does not hold"}) {
      if (std::strstr(error.what(), words) != nullptr) return {};
    }
    throw Violation(call.jitted ? kProgramValues : kFillsSlot, "a result",
                    error.what());
  }
}

void VerifyResult(const TestedDevice& tested, const TestCall& call,
                  const Expectation& expected, const Tensor& result) {
  const Array found = Download(result);
  if (found.shape != expected.exact().shape) {
    throw Violation(kFillsSlot, "shape " + ShapeText(expected.exact().shape),
                    "shape " + ShapeText(found.shape));
  }
  if (const std::optional<size_t> index = expected.FirstMismatch(found)) {
    tested.Drain();
    const bool was_early = !expected.FirstMismatch(Download(result));
    expected.Reject(was_early ? kOrder : RuleOf(call), found, *index);
  }
}

// False if the device did not run it.
bool Verify(const TestedDevice& tested, const TestCall& call,
            const Arguments& arguments,
            const std::vector<Expectation>& expected) {
  BeginStep(call.Text(arguments));
  try {
    const Tensors inputs = UploadInputs(tested, call, arguments);
    const Tensors results = RunOnDevice(tested, call, arguments, inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      VerifyResult(tested, call, expected[i], results[i]);
    }
    const size_t written = (call.op->flags & TP_OP_PURE) != 0 ? 0 : 1;
    for (size_t i = written; i < inputs.size(); ++i) {
      if (call.Donates(i)) continue;
      if (const std::optional<Array>& input = arguments.inputs[i]) {
        ExpectSame(call.jitted ? kProgramMemory : kInputsUnchanged, *input,
                   Download(inputs[i]));
      }
    }
    return !results.empty();
  } catch (const Error& error) {
    throw Violation(RuleOf(call), "a result", error.what());
  }
}

// Verifies the call. If a kernel ran it and the device also compiles, verifies
// it again as a program. False if the device did not run it.
bool CheckCall(const TestedDevice& tested, TestCall call) {
  const Arguments arguments = call.Make();
  if (!CanHold(tested, arguments)) return false;
  const std::vector<Expectation> expected = Expectation::Of(arguments);
  if (expected.empty()) return false;
  const int64_t kernel_calls = spy.kernel_calls;
  const bool ran = Verify(tested, call, arguments, expected);
  call.jitted = spy.kernel_calls != kernel_calls &&
                tested.hooks().compile != nullptr && call.donated == 0 &&
                !call.first_layout && (call.op->flags & TP_OP_PURE) != 0 &&
                (call.Size() <= kSmall || call.Size() % 4 == 1);
  if (call.jitted) Verify(tested, call, arguments, expected);
  return ran;
}

// The call with every dimension of length `from` cut to `to`.
TestCall Resized(TestCall call, int64_t from, int64_t to) {
  for (std::optional<Shape>& shape : call.shapes) {
    if (shape) std::ranges::replace(*shape, from, to);
  }
  return call;
}

bool Breaks(const TestedDevice& tested, const TestCall& call,
            const Rule& rule) {
  try {
    CheckCall(tested, call);
    return false;
  } catch (const Violation& violation) {
    return &violation.rule() == &rule;
  }
}

// Looks for one element that breaks `rule` alone, and otherwise bisects the
// longest dimension.
TestCall Shrunk(const TestedDevice& tested, const TestCall& call,
                const Rule& rule) {
  int64_t longest = 0;
  TestCall single = call;
  for (std::optional<Shape>& shape : single.shapes) {
    if (!shape) continue;
    for (int64_t& dim : *shape) {
      longest = std::max(longest, std::exchange(dim, 1));
    }
  }
  constexpr int64_t kMostSingles = 256;
  for (int64_t i = 0; i < std::min(call.Size(), kMostSingles); ++i) {
    single.skip = i;
    if (Breaks(tested, single, rule)) return single;
  }
  int64_t passes = 0;
  int64_t fails = longest;
  while (fails - passes > 1) {
    const int64_t middle = (passes + fails) / 2;
    const bool breaks = Breaks(tested, Resized(call, longest, middle), rule);
    (breaks ? fails : passes) = middle;
  }
  return Resized(call, longest, fails);
}

bool CheckAndShrink(const TestedDevice& tested, const TestCall& call) {
  try {
    return CheckCall(tested, call);
  } catch (const Violation& violation) {
    CheckCall(tested, Shrunk(tested, call, violation.rule()));
    // The smaller call passed this time, so report the original failure.
    BeginStep(call.Text(call.Make()));
    throw;
  }
}

// Whether the device ran most of the samples. A decomposition may need no
// kernel at all for a few, such as the empty ones.
bool CheckSamples(const TestedDevice& tested,
                  const std::vector<TestCall>& samples) {
  size_t ran = 0;
  for (const TestCall& sample : samples) {
    if (sample.Size() > kSmall && ran == 0) break;
    bool any = false;
    for (const TestCall& call :
         Variations(sample, tested.Declares(TP_DEVICE_STRIDED))) {
      any = CheckAndShrink(tested, call) || any;
    }
    if (any) ++ran;
  }
  return 2 * ran > samples.size();
}

// The spy does not see what a kernel allocates for itself.
void ExpectNoScratchLeak(const TestedDevice& tested, TestCall call) {
  constexpr int kRounds = 4;
  call.fill = Fill::kPositive;
  const Arguments arguments = call.Make();
  if (!CanHold(tested, arguments) || Expectation::Of(arguments).empty()) {
    return;
  }
  BeginStep(call.Text(arguments));
  try {
    const std::vector<Tensor> inputs = UploadInputs(tested, call, arguments);
    tested.ExpectSteadyMemory(
        kReleases,
        [&] {
          RunOnDevice(tested, call, arguments, inputs);
          tested.Drain();
        },
        kRounds);
  } catch (const Error& error) {
    throw Violation(kValues, "a result", error.what());
  }
}

}  // namespace

std::vector<std::string> OpCaseNames(const TestedDevice& tested) {
  std::vector<std::string> names;
  for (size_t i = 0; const TpOp* op = api->op_at(i); ++i) {
    BeginStep(op->name);
    // A collective's result depends on the components, so it has its own case.
    if ((op->flags & TP_OP_COLLECTIVE) != 0) continue;
    for (const DLDataType dtype : NumericDtypes()) {
      if (tested.Holds(dtype) && !Samples(*op, dtype).empty()) {
        names.push_back(fmt::format("{}{}/{}", kOpPrefix, op->name,
                                    api->dtype_name(dtype)));
      }
    }
  }
  return names;
}

std::string RunOpCase(const TestedDevice& tested, const std::string& name) {
  const size_t slash = name.find('/');
  const Op op(name.substr(kOpPrefix.size(), slash - kOpPrefix.size()));
  const DLDataType dtype = *std::ranges::find(
      NumericDtypes(), name.substr(slash + 1), api->dtype_name);
  const std::vector<TestCall> samples = Samples(*op.get(), dtype);

  spy.op = op.get();
  spy.native_calls = 0;
  bool ran = false;
  tested.ExpectNoLeak(kReleases, [&] { ran = CheckSamples(tested, samples); });
  // One dtype stands for the others, which keeps a run short.
  static std::set<const TpOp*> measured;
  if (spy.native_calls > 0 && measured.insert(op.get()).second) {
    for (const TestCall& sample : samples) {
      if (sample.Size() > kSmall) ExpectNoScratchLeak(tested, sample);
    }
  }
  const bool view =
      (op.get()->flags & TP_OP_VIEW) != 0 && tested.Declares(TP_DEVICE_STRIDED);
  if (view || spy.native_calls > 0) return std::string(kNative);
  if (!ran) throw Unsupported(std::string(kFallback));
  return std::string(kDecomposed);
}

}  // namespace tp::conformance
