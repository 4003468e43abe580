#include "tests/conformance/ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>
#include <utility>

#include "tensorplug/jit.hpp"
#include "tests/conformance/case.h"
#include "tests/conformance/ledger.h"
#include "tests/conformance/logbook.h"
#include "tests/conformance/trial.h"

namespace tp::conformance {
namespace {

// The plain trial comes first, so a variation that fails is at fault itself.
const Rule& RuleOf(const Trial& trial) {
  if (trial.jitted) return kProgramValues;
  if (trial.donated != 0) return kDonation;
  if (trial.first_layout) return kStrides;
  return trial.fill >= Fill::kOneNan ? kSpecialValues : kValues;
}

bool CanHold(const Subject& subject, const Arguments& arguments) {
  return std::ranges::all_of(arguments.inputs, [&](const auto& input) {
    return !input || subject.Holds(input->dtype);
  });
}

std::vector<Tensor> UploadInputs(const Subject& subject, const Trial& trial,
                                 const Arguments& arguments) {
  std::vector<Tensor> inputs(arguments.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const std::optional<Array>& input = arguments.inputs[i]) {
      inputs[i] = UploadAs(*input, trial.LayoutOf(i), subject.device());
    }
  }
  return inputs;
}

Tensors ApplyJitted(const Subject& subject, const Arguments& arguments,
                    const Tensors& inputs) {
  Tensors present = inputs;
  std::erase_if(present, [](const Tensor& input) { return !input; });
  const Jit jit([&](const Tensors& args) {
    Tensors traced = inputs;
    auto next = args.begin();
    for (Tensor& input : traced) {
      if (input) input = *next++;
    }
    return Apply(arguments, traced, subject.device(), current_context);
  });
  return jit(present, &kNoFallback);
}

// Empty if the device leaves the call to the CPU or cannot hold its result.
Tensors RunOnDevice(const Subject& subject, const Trial& trial,
                    const Arguments& arguments, const Tensors& inputs) {
  try {
    if (trial.jitted) return ApplyJitted(subject, arguments, inputs);
    return Apply(arguments, inputs, subject.device(), &kNoFallback,
                 trial.donated);
  } catch (const Error& error) {
    // These are the runtime's words; a kernel may fail with the same codes.
    for (const char* words :
         {"falling back to the CPU is forbidden", "the device does not hold"}) {
      if (std::strstr(error.what(), words) != nullptr) return {};
    }
    throw Violation(trial.jitted ? kProgramValues : kFillsSlot, "a result",
                    error.what());
  }
}

void VerifyResult(const Subject& subject, const Trial& trial,
                  const Expectation& expected, const Tensor& result) {
  const Array found = Download(result);
  if (found.shape != expected.exact().shape) {
    throw Violation(kFillsSlot, "shape " + ShapeText(expected.exact().shape),
                    "shape " + ShapeText(found.shape));
  }
  if (const std::optional<size_t> index = expected.FirstMismatch(found)) {
    subject.Drain();
    const bool was_early = !expected.FirstMismatch(Download(result));
    expected.Reject(was_early ? kOrder : RuleOf(trial), found, *index);
  }
}

// False if the device did not run it.
bool Verify(const Subject& subject, const Trial& trial,
            const Arguments& arguments,
            const std::vector<Expectation>& expected) {
  Step(trial.Text(arguments));
  try {
    const Tensors inputs = UploadInputs(subject, trial, arguments);
    const Tensors results = RunOnDevice(subject, trial, arguments, inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      VerifyResult(subject, trial, expected[i], results[i]);
    }
    const size_t written = (trial.op->flags & TP_OP_PURE) != 0 ? 0 : 1;
    for (size_t i = written; i < inputs.size(); ++i) {
      if (trial.Donates(i)) continue;
      if (const std::optional<Array>& input = arguments.inputs[i]) {
        ExpectSame(trial.jitted ? kProgramMemory : kInputsUnchanged, *input,
                   Download(inputs[i]));
      }
    }
    return !results.empty();
  } catch (const Error& error) {
    throw Violation(RuleOf(trial), "a result", error.what());
  }
}

// Where a kernel took the call, the device's compiler has yet to be tried.
bool Attempt(const Subject& subject, Trial trial) {
  const Arguments arguments = trial.Make();
  if (!CanHold(subject, arguments)) return false;
  const std::vector<Expectation> expected = Expectation::Of(arguments);
  if (expected.empty()) return false;
  const int64_t kernel_calls = ledger.kernel_calls;
  const bool ran = Verify(subject, trial, arguments, expected);
  trial.jitted = ledger.kernel_calls != kernel_calls &&
                 subject.hooks().compile != nullptr && trial.donated == 0 &&
                 !trial.first_layout && (trial.op->flags & TP_OP_PURE) != 0 &&
                 (trial.Size() <= kSmall || trial.Size() % 4 == 1);
  if (trial.jitted) Verify(subject, trial, arguments, expected);
  return ran;
}

// The trial with every dimension of length `from` cut to `to`.
Trial Resized(Trial trial, int64_t from, int64_t to) {
  for (std::optional<Shape>& shape : trial.shapes) {
    if (shape) std::ranges::replace(*shape, from, to);
  }
  return trial;
}

bool Breaks(const Subject& subject, const Trial& trial, const Rule& rule) {
  try {
    Attempt(subject, trial);
    return false;
  } catch (const Violation& violation) {
    return &violation.rule() == &rule;
  }
}

// Looks for one element that breaks `rule` alone, and otherwise bisects the
// longest dimension.
Trial Shrunk(const Subject& subject, const Trial& trial, const Rule& rule) {
  int64_t longest = 0;
  Trial single = trial;
  for (std::optional<Shape>& shape : single.shapes) {
    if (!shape) continue;
    for (int64_t& dim : *shape) {
      longest = std::max(longest, std::exchange(dim, 1));
    }
  }
  constexpr int64_t kMostSingles = 256;
  for (int64_t i = 0; i < std::min(trial.Size(), kMostSingles); ++i) {
    single.skip = i;
    if (Breaks(subject, single, rule)) return single;
  }
  int64_t passes = 0;
  int64_t fails = longest;
  while (fails - passes > 1) {
    const int64_t middle = (passes + fails) / 2;
    const bool breaks = Breaks(subject, Resized(trial, longest, middle), rule);
    (breaks ? fails : passes) = middle;
  }
  return Resized(trial, longest, fails);
}

bool AttemptAndShrink(const Subject& subject, const Trial& trial) {
  try {
    return Attempt(subject, trial);
  } catch (const Violation& violation) {
    Attempt(subject, Shrunk(subject, trial, violation.rule()));
    // The fault comes and goes, so the first sighting is all there is.
    Step(trial.Text(trial.Make()));
    throw;
  }
}

// Whether the device ran most of the samples. A decomposition may need no
// kernel at all for a few, such as the empty ones.
bool AttemptAll(const Subject& subject, const std::vector<Trial>& samples) {
  size_t ran = 0;
  for (const Trial& sample : samples) {
    if (sample.Size() > kSmall && ran == 0) break;
    bool any = false;
    for (const Trial& trial :
         Variations(sample, subject.Declares(TP_DEVICE_STRIDED))) {
      any = AttemptAndShrink(subject, trial) || any;
    }
    if (any) ++ran;
  }
  return 2 * ran > samples.size();
}

// The ledger does not see what a kernel allocates for itself.
void ExpectNoScratchLeak(const Subject& subject, Trial trial) {
  constexpr int kRounds = 4;
  trial.fill = Fill::kPositive;
  const Arguments arguments = trial.Make();
  if (!CanHold(subject, arguments) || Expectation::Of(arguments).empty()) {
    return;
  }
  Step(trial.Text(arguments));
  try {
    const std::vector<Tensor> inputs = UploadInputs(subject, trial, arguments);
    subject.ExpectSteadyMemory(
        kReleases,
        [&] {
          RunOnDevice(subject, trial, arguments, inputs);
          subject.Drain();
        },
        kRounds);
  } catch (const Error& error) {
    throw Violation(kValues, "a result", error.what());
  }
}

}  // namespace

std::vector<std::string> OpCaseNames(const Subject& subject) {
  std::vector<std::string> names;
  for (size_t i = 0; const TpOp* op = api->op_at(i); ++i) {
    Step(op->name);
    // A collective's result depends on the components, so it has its own case.
    if ((op->flags & TP_OP_COLLECTIVE) != 0) continue;
    for (const DLDataType dtype : NumericDtypes()) {
      if (subject.Holds(dtype) && !Samples(*op, dtype).empty()) {
        names.push_back(fmt::format("{}{}/{}", kOpPrefix, op->name,
                                    api->dtype_name(dtype)));
      }
    }
  }
  return names;
}

std::string RunOpCase(const Subject& subject, const std::string& name) {
  const size_t slash = name.find('/');
  const Op op(name.substr(kOpPrefix.size(), slash - kOpPrefix.size()));
  const DLDataType dtype = *std::ranges::find(
      NumericDtypes(), name.substr(slash + 1), api->dtype_name);
  const std::vector<Trial> samples = Samples(*op.get(), dtype);

  ledger.op = op.get();
  ledger.native_calls = 0;
  bool ran = false;
  subject.ExpectNoLeak(kReleases, [&] { ran = AttemptAll(subject, samples); });
  // One dtype stands for the others, which keeps a run short.
  static std::set<const TpOp*> measured;
  if (ledger.native_calls > 0 && measured.insert(op.get()).second) {
    for (const Trial& sample : samples) {
      if (sample.Size() > kSmall) ExpectNoScratchLeak(subject, sample);
    }
  }
  const bool view = (op.get()->flags & TP_OP_VIEW) != 0 &&
                    subject.Declares(TP_DEVICE_STRIDED);
  if (view || ledger.native_calls > 0) return std::string(kNative);
  if (!ran) throw Unsupported(std::string(kFallback));
  return std::string(kDecomposed);
}

}  // namespace tp::conformance
