#include "tests/conformance/blame.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tests/conformance/case.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/progress.h"

namespace tp::conformance {
namespace {

// The kernel calls that the spy saw, up to a limit.
struct Recording {
  static constexpr size_t kMostBytes = size_t{1} << 28;

  std::mutex mutex;
  size_t bytes = 0;
  std::vector<std::pair<TestCall, Inputs>> calls;
};

Recording& TheRecording() {
  static Recording recording;
  return recording;
}

void RecordCall(const TpContext* context, const TpCall& seen) {
  constexpr size_t kBytesPerCall = size_t{1} << 16;
  TestCall call(*seen.op, seen.results[0]->dtype);
  call.attrs.clear();
  for (const TpAttr& attr : std::span(seen.attrs, seen.num_attrs)) {
    call.attrs.emplace_back(attr);
  }
  Inputs inputs(seen.num_inputs);
  call.shapes.resize(seen.num_inputs);
  size_t bytes = kBytesPerCall;
  for (size_t i = seen.num_inputs; i-- > 0;) {
    if (seen.inputs[i] == nullptr) continue;
    try {
      const Array& input =
          inputs[i].emplace(Download(Tensor(seen.inputs[i]), context));
      call.shapes[i] = input.shape;
      if (call.InputParam(i).kind <= TP_OPERANDS) call.dtype = input.dtype;
      bytes += input.bytes.size();
    } catch (const std::exception&) {
      return;  // It is the result of a call that failed.
    }
  }
  Recording& recording = TheRecording();
  const std::lock_guard lock(recording.mutex);
  recording.bytes += bytes;
  if (recording.bytes > Recording::kMostBytes) return;
  recording.calls.emplace_back(std::move(call), std::move(inputs));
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
    single.skip = call.skip + i;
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

}  // namespace

Ran CheckAndNarrow(const TestedDevice& tested, const TestCall& call) {
  constexpr int64_t kMostToShrink = int64_t{1} << 21;
  try {
    return CheckCall(tested, call);
  } catch (const Violation& violation) {
    if (call.IsEnlarged() || call.Size() > kMostToShrink) throw;
    const std::string input = Progress::Get().input.data();
    BlameKernels(tested, [&] { CheckCall(tested, call); }, call.op);
    CheckCall(tested, Shrunk(tested, call, violation.rule()));
    // The smaller call passed this time, so report the original failure.
    BeginStep(input);
    throw;
  }
}

void BlameKernels(const TestedDevice& tested, const std::function<void()>& work,
                  const TpOp* except) {
  // The other processes of a job would not take part.
  if (tested.spans_processes()) return;
  const std::string input = Progress::Get().input.data();
  spy.observer = RecordCall;
  try {
    work();
  } catch (const std::exception&) {
    spy.calls_until_failure = -1;
    spy.longer_structs = false;
  }
  spy.observer = nullptr;
  if (tested.device().get() != nullptr) tested.Drain();
  TheRecording().bytes = 0;
  for (const auto& [call, inputs] : std::exchange(TheRecording().calls, {})) {
    if (call.op == except || tested.device().get() == nullptr) continue;
    try {
      CheckCall(tested, call, inputs);
    } catch (const Violation& violation) {
      if (&violation.rule() != &kValues) continue;
      BeginStep(fmt::format("{}\nwithin:   {}; see op.{}/{}",
                            Progress::Get().input.data(),
                            input.substr(0, input.find('\n')), call.op->name,
                            api->dtype_name(call.dtype)));
      throw;
    }
  }
  BeginStep(input);
}

}  // namespace tp::conformance
