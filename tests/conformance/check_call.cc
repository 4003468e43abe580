#include "tests/conformance/check_call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "tensorplug/jit.hpp"
#include "tests/conformance/case.h"
#include "tests/conformance/factorisations.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/progress.h"

namespace tp::conformance {
namespace {

using support::Expectation;
using support::Mismatch;

// A small device may lack the memory for inputs and results of more bytes.
constexpr int64_t kMostBytesRequired = int64_t{1} << 20;

Array Copies(const Array& array, int64_t copies) {
  Shape shape = array.shape;
  shape[0] *= copies;
  Array all(array.dtype, std::move(shape));
  for (int64_t i = 0; i < copies; ++i) {
    std::ranges::copy(array.bytes, all.bytes.data() + i * array.bytes.size());
  }
  return all;
}

Array WithLeadingZeros(const Array& array, int64_t slices) {
  Shape shape = array.shape;
  shape[0] += slices;
  Array all(array.dtype, std::move(shape));
  std::ranges::copy_backward(array.bytes, all.bytes.end());
  return all;
}

// Adds `distance` to the indices. Negative ones count from the end, so they
// stay as they are.
Array MovedIndices(const Array& indices, int64_t distance) {
  const Tensor old = Upload(indices, Reference());
  return Download(
      Op("where")({Op("less")({old, 0}), old, Op("add")({old, distance})}));
}

// Tensors of a result's size, with gaps between them that hold NaNs. Most
// allocators put the result in a gap, so that a kernel that writes past its end
// changes a tensor, and one that reads the result first finds no zeros.
class GuardTensors {
 public:
  GuardTensors(const Device& device, DLDataType dtype, const Shape& shape)
      : pattern_(dtype, shape) {
    std::ranges::fill(pattern_.bytes, dtype.code == kDLBool ? 1 : 0xff);
    std::array<Tensor, 2> gaps;
    for (size_t i = 0; i < gaps.size(); ++i) {
      gaps[i] = Upload(pattern_, device);
      guards_[i] = Upload(pattern_, device);
    }
  }

  void ExpectIntact() const {
    for (const Tensor& guard : guards_) {
      const Array found = Download(guard);
      if (found == pattern_) continue;
      throw Violation(
          kOwnMemory, "other tensors left alone",
          fmt::format("a write at byte {} of one beside the result",
                      std::ranges::mismatch(found.bytes, pattern_.bytes).in1 -
                          found.bytes.begin()));
    }
  }

 private:
  Array pattern_;
  std::array<Tensor, 2> guards_;
};

// How a call is made. With kLiterals, its floats of rank 0 are part of the
// program's text.
enum class Form : uint8_t { kOp, kProgram, kLiterals };

// Whether the call has a float32 of rank 0 beside a larger one, as `x * 3` has.
bool MayHaveLiterals(const Inputs& inputs) {
  const auto has = [&](bool of_rank_0) {
    return std::ranges::any_of(inputs, [&](const std::optional<Array>& input) {
      return input && input->dtype == kDtypeOf<float> &&
             input->shape.empty() == of_rank_0;
    });
  };
  return has(true) && has(false);
}

// One run of a call, as an op or as a program.
class Trial {
 public:
  Trial(const TestedDevice& tested, const TestCall& call, const Inputs& inputs,
        Form form = Form::kOp)
      : tested_(tested),
        call_(call),
        inputs_(inputs),
        jitted_(form != Form::kOp),
        has_literals_(form == Form::kLiterals),
        device_(call.device == 0 ? tested.device()
                                 : tested.Ordinals()[call.device]),
        text_(call.Text(inputs)) {
    const size_t line_end = std::min(text_.find('\n'), text_.size());
    if (has_literals_) text_.insert(line_end, " with literals");
    if (jitted_) text_.insert(line_end, ", as a program");
    if (call.device > 0) {
      text_.insert(line_end, fmt::format(", on {}", device_->name));
    }
    BeginStep(text_);
  }

  bool Verify(const Expectation& expected) const {
    try {
      Tensors tensors = UploadInputs();
      std::optional<GuardTensors> guards;
      const Tensor& exact = expected.exact(0);
      if (call_.guarded && tp_num_elements(exact.get()) > 0) {
        guards.emplace(device_, LikelyDtype(exact->dtype), ShapeOf(exact));
      }
      const Tensors results = Run(tensors);
      if (call_.IsEnlarged()) tensors.clear();  // They may be huge.
      for (size_t i = 0; i < results.size(); ++i) {
        VerifyResult(expected, i, results[i]);
      }
      if (!results.empty() && call_.copies == 1) {
        ExpectFactors(Blamed(), call_, inputs_, results);
      }
      if (guards) guards->ExpectIntact();
      ExpectUnchanged(tensors);
      return !results.empty();
    } catch (const Error& error) {
      if (MayLackMemory(error, expected)) return false;
      throw Violation(jitted_ || call_.device > 0 ? Blamed() : kFillsSlot,
                      "a result", error.what());
    }
  }

  Ran ExpectError(std::string_view cause) const {
    try {
      const Tensors results = Run(UploadInputs());
      if (results.empty()) return Ran::kNotOnDevice;
      Download(results[0]);
    } catch (const Error& error) {
      tested_.Drain();
      if (error.code() != TP_INTERNAL) return Ran::kYes;
    }
    throw Violation(kFailsCleanly, fmt::format("an error for {}", cause),
                    "none, or TP_INTERNAL");
  }

  Tensors UploadInputs() const {
    Tensors tensors(inputs_.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      const std::optional<Array>& input = inputs_[i];
      if (!input) continue;
      if (call_.SourceOf(i) != i) {
        tensors[i] = tensors[call_.SourceOf(i)];
      } else if (call_.CopiesOf(i) > 1) {
        tensors[i] = Upload(Copies(*input, call_.copies), device_);
        BeginStep(text_);
      } else if (call_.leading_zeros > 0) {
        tensors[i] =
            Upload(i == 0 ? WithLeadingZeros(*input, call_.leading_zeros)
                          : MovedIndices(*input, call_.leading_zeros),
                   device_);
        BeginStep(text_);
      } else {
        tensors[i] = UploadAs(*input, call_.LayoutOf(i), device_);
      }
    }
    return tensors;
  }

  // Empty if the device leaves the call to the CPU or cannot hold its result.
  Tensors Run(const Tensors& tensors) const {
    try {
      if (jitted_) return RunJitted(tensors);
      return support::Apply(*call_.op, tensors, call_.Attrs(), device_,
                            &kNoFallback, call_.donated);
    } catch (const Error& error) {
      // A kernel may fail with the same codes, so match the runtime's messages.
      for (const char* words : {"falling back to the CPU is forbidden",
                                "the device does not hold"}) {
        if (std::strstr(error.what(), words) != nullptr) return {};
      }
      throw;
    }
  }

 private:
  // The plain call has passed before its variations run, so the fault lies in
  // what the variation changed.
  const Rule& Blamed() const {
    if (jitted_) return kProgramValues;
    if (call_.device > 0) return kOrdinals;
    if (call_.donated != 0) return kDonation;
    if (call_.first_layout) return kStrides;
    return call_.fill >= Fill::kOneNan ? kSpecialValues : kValues;
  }

  // The dtype that the device's result is likely to have. `exact` is that of
  // the reference's result, which may be wider.
  DLDataType LikelyDtype(DLDataType exact) const {
    const TpAttr asked = call_.Get("dtype");
    if (asked.kind == TP_DTYPE) return asked.dtype;
    if (exact == Widest(call_.dtype)) return call_.dtype;
    return tested_.Holds(exact) ? exact : tested_.dtype();
  }

  bool MayLackMemory(const Error& error, const Expectation& expected) const {
    if (error.code() != TP_RESOURCE_EXHAUSTED) return false;
    tested_.Drain();
    const int64_t elements = call_.Size() * std::ssize(inputs_) +
                             tp_num_elements(expected.exact(0).get());
    return (elements * call_.copies + call_.leading_zeros) *
               (call_.dtype.bits / 8) >
           kMostBytesRequired;
  }

  Tensors RunJitted(const Tensors& tensors) const {
    Tensors present = tensors;
    std::erase_if(present, [](const Tensor& input) { return !input; });
    const Jit jit([&](const Tensors& args) {
      Tensors traced = tensors;
      auto next = args.begin();
      for (size_t i = 0; i < traced.size(); ++i) {
        const std::optional<Array>& input = inputs_[i];
        if (!input) continue;
        traced[i] = *next++;
        if (has_literals_ && input->shape.empty() &&
            input->dtype == kDtypeOf<float>) {
          float value = 0;
          std::memcpy(&value, input->bytes.data(), sizeof value);
          traced[i] = Tensor(value);
        }
      }
      return support::Apply(*call_.op, traced, call_.Attrs(), device_);
    });
    return jit(present, &kNoFallback);
  }

  // Judges each copy within `found` that differs from the first.
  std::optional<Mismatch> Compare(const Expectation& expected, size_t result,
                                  const Array& found, uint32_t flags) const {
    const Shape shape = ShapeOf(expected.exact(result));
    const size_t size = found.bytes.size() / call_.copies;
    for (int64_t i = 0; i < call_.copies; ++i) {
      const uint8_t* bytes = found.bytes.data() + i * size;
      if (i > 0 && std::equal(bytes, bytes + size, found.bytes.data())) {
        continue;
      }
      Tensor copy;
      Check(api->from_host(nullptr, Reference().get(), found.dtype,
                           {shape.data(), shape.size()}, bytes, copy.out()));
      if (std::optional<Mismatch> worst =
              expected.Compare(result, copy, flags)) {
        worst->index += i * CountOf(shape);
        return worst;
      }
    }
    return std::nullopt;
  }

  void VerifyResult(const Expectation& expected, size_t i,
                    const Tensor& result) const {
    const Array found = Download(result);
    BeginStep(text_);
    Shape shape = ShapeOf(expected.exact(i));
    if (!shape.empty()) shape[0] *= call_.copies;
    if (found.shape != shape) {
      throw Violation(kFillsSlot, "shape " + ShapeText(shape),
                      "shape " + ShapeText(found.shape));
    }
    if (IsOpenFactor(call_, i)) return;
    const uint32_t flags = device_->flags;
    const std::optional<Mismatch> worst = Compare(expected, i, found, flags);
    if (!worst) return;
    api->error_free(api->wait(nullptr, device_.get(), nullptr));
    const bool was_early = !Compare(expected, i, Download(result), flags);
    std::string got = fmt::format("{}, in {}", worst->got, ArrayText(found));
    for (const auto& [flag, name, meaning] : kArithmetics) {
      if (Compare(expected, i, found, flags | flag)) continue;
      got += fmt::format("\nhint:     a device that {} declares {}", meaning,
                         name);
      break;
    }
    throw Violation(was_early ? kOrder : Blamed(),
                    fmt::format("{} at element {}{}", worst->wanted,
                                worst->index, Remark(*worst, i, found)),
                    got);
  }

  std::string Remark(const Mismatch& worst, size_t result,
                     const Array& found) const {
    std::string remark;
    if (call_.op->num_results > 1)
      remark = fmt::format(" of result {}", result);
    if (Has(*call_.op, TP_TRAIT_EITHER_PHASE)) remark += ", in magnitude";
    if (worst.allowed > 0)
      remark += fmt::format(", within {:.3g}", worst.allowed);
    std::vector<std::string> operands;
    for (const std::optional<Array>& input : inputs_) {
      if (!input || input->shape != found.shape) return remark;
      operands.push_back(ElementText(*input, worst.index));
    }
    if (operands.empty() || found.size() == 1) return remark;
    return fmt::format("{}, where the inputs have {}", remark,
                       fmt::join(operands, ", "));
  }

  void ExpectUnchanged(const Tensors& tensors) const {
    const size_t written = (call_.op->flags & TP_OP_PURE) != 0 ? 0 : 1;
    for (size_t i = written; i < tensors.size(); ++i) {
      if (const std::optional<Array>& input = inputs_[i];
          input && !call_.Donates(i)) {
        ExpectSame(jitted_ ? kProgramMemory : kInputsUnchanged, *input,
                   Download(tensors[i]));
      }
    }
  }

  const TestedDevice& tested_;
  const TestCall& call_;
  const Inputs& inputs_;
  const bool jitted_;
  const bool has_literals_;
  const Device& device_;
  std::string text_;
};

// Whether the device holds the call's dtypes and values. One without 64-bit
// dtypes would narrow them, and so compute a different call.
bool CanHold(const TestedDevice& tested, const TestCall& call,
             const Inputs& inputs) {
  const TpAttr asked = call.Get("dtype");
  if (asked.kind == TP_DTYPE && !tested.Holds(asked.dtype)) return false;
  const TpAttr high = call.Get("high");
  if (high.kind == TP_INT && high.i > INT32_MAX &&
      !tested.Holds(kDtypeOf<int64_t>)) {
    return false;
  }
  return std::ranges::all_of(inputs, [&](const std::optional<Array>& input) {
    return !input || tested.Holds(input->dtype);
  });
}

std::optional<Expectation> ExpectationOf(const TestCall& call,
                                         const Inputs& inputs) {
  try {
    return call.Expect(inputs);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Ran CheckCall(const TestedDevice& tested, const TestCall& call,
              const Inputs& inputs) {
  if (!CanHold(tested, call, inputs)) return Ran::kNotOnDevice;
  const Trial trial(tested, call, inputs);
  if (call.fill == Fill::kBadIndex) {
    return trial.ExpectError("the index out of range");
  }
  const std::optional<Expectation> expected = ExpectationOf(call, inputs);
  if (!expected && call.fill == Fill::kIndefinite) {
    return trial.ExpectError("the matrix that is not positive definite");
  }
  if (!expected) return Ran::kRefused;
  const int64_t kernel_calls = spy.kernel_calls;
  if (!trial.Verify(*expected)) return Ran::kNotOnDevice;
  if (!call.as_program || tested.hooks().compile == nullptr ||
      (call.op->flags & TP_OP_PURE) == 0) {
    return Ran::kYes;
  }
  // If no kernel ran, the call has already run as a program.
  if (spy.kernel_calls != kernel_calls) {
    Trial(tested, call, inputs, Form::kProgram).Verify(*expected);
  }
  if (call.op->cost == TP_COST_INPUTS && MayHaveLiterals(inputs)) {
    Trial(tested, call, inputs, Form::kLiterals).Verify(*expected);
  }
  return Ran::kYes;
}

void ExpectNoScratchLeak(const TestedDevice& tested, const TestCall& call) {
  constexpr int kRounds = 4;
  const Inputs inputs = call.Make(tested.IndexDtype());
  if (!CanHold(tested, call, inputs) || !ExpectationOf(call, inputs)) return;
  const Trial trial(tested, call, inputs);
  try {
    const Tensors tensors = trial.UploadInputs();
    tested.ExpectSteadyMemory(
        kReleases,
        [&] {
          trial.Run(tensors);
          tested.Drain();
        },
        kRounds);
  } catch (const Error& error) {
    if (error.code() == TP_RESOURCE_EXHAUSTED) return tested.Drain();
    throw Violation(kValues, "a result", error.what());
  }
}

}  // namespace tp::conformance
