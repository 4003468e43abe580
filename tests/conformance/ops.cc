#include "tests/conformance/ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "tests/conformance/blame.h"
#include "tests/conformance/call_syntax.h"
#include "tests/conformance/case.h"
#include "tests/conformance/drawn_calls.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/variations.h"

namespace tp::conformance {
namespace {

// Returns whether the device ran any of the calls. If it leaves the first to
// the CPU, the rest are skipped.
bool CheckVariations(const TestedDevice& tested,
                     const std::vector<TestCall>& calls) {
  bool any = false;
  for (const TestCall& call : calls) {
    const Ran ran = CheckAndNarrow(tested, call);
    if (ran == Ran::kNotOnDevice && !any) break;
    any = any || ran == Ran::kYes;
  }
  return any;
}

// Whether the device ran most of the samples. A decomposition may need no
// kernel at all for a few, such as the empty ones.
bool CheckSamples(const TestedDevice& tested,
                  const std::vector<TestCall>& samples) {
  size_t ran = 0;
  for (TestCall sample : samples) {
    if (sample.Size() > kSmall && ran == 0) break;
    sample.skip = tested.target().seed << 20;
    const bool strided = tested.Declares(TP_DEVICE_STRIDED);
    if (CheckVariations(tested, SampleVariations(sample, strided))) ++ran;
  }
  return 2 * ran > samples.size();
}

// Each further ordinal gets the samples, or just one if it must compile them.
void CheckOrdinals(const TestedDevice& tested,
                   const std::vector<TestCall>& samples, Route route) {
  for (size_t i = 1; i < tested.Ordinals().size(); ++i) {
    for (TestCall call : samples) {
      if (call.Size() > kSmall && call.dtype != tested.dtype()) break;
      if (route == Route::kIndirect && call.Size() <= 1) continue;
      call.device = i;
      call.fill = PlainFill(call);
      CheckAndNarrow(tested, call);
      if (route == Route::kIndirect) break;
    }
  }
}

bool CheckAll(const TestedDevice& tested, const TpOp& op, DLDataType dtype,
              const std::vector<TestCall>& samples) {
  if (!CheckSamples(tested, samples) && spy.native_calls == 0) return false;
  const Route route = spy.kernel_calls > 0 && tested.hooks().pack == nullptr
                          ? Route::kKernel
                          : Route::kIndirect;
  for (const TestCall& call : DrawnCalls(tested, op, dtype, route)) {
    CheckAndNarrow(tested, call);
  }
  if (spy.native_calls > 0) CheckOrdinals(tested, samples, route);
  return true;
}

bool CheckGiven(const TestedDevice& tested, const TpOp& op, DLDataType dtype) {
  std::vector<TestCall> calls;
  try {
    calls = ParseCalls(op, dtype, tested.target().shapes);
  } catch (const std::invalid_argument& error) {
    throw Unsupported(fmt::format("{}{}", kBadShapes, error.what()));
  }
  bool ran = true;
  for (TestCall& call : calls) {
    try {
      call.fill = PlainFill(call);
      call.Expect(call.Make());
    } catch (const Error& error) {
      throw Unsupported(error.what());
    }
    ran = CheckVariations(tested, EveryVariation(tested, call)) && ran;
  }
  return ran;
}

}  // namespace

std::vector<std::string> OpCaseNames(const TestedDevice& tested) {
  std::vector<std::string> names;
  // Primitives first, since a wrong one makes other ops wrong.
  for (const uint32_t primitive : {uint32_t{TP_OP_PRIMITIVE}, 0U}) {
    for (size_t i = 0; const TpOp* op = api->op_at(i); ++i) {
      BeginStep(op->name);
      // A collective's result depends on the components, so it has its own
      // case.
      if ((op->flags & (TP_OP_COLLECTIVE | TP_OP_PRIMITIVE)) != primitive) {
        continue;
      }
      for (const DLDataType dtype : NumericDtypes()) {
        if (tested.Holds(dtype) &&
            (!tested.target().shapes.empty() || !Samples(*op, dtype).empty())) {
          names.push_back(fmt::format("{}{}/{}", kOpPrefix, op->name,
                                      api->dtype_name(dtype)));
        }
      }
    }
  }
  return names;
}

std::string RunOpCase(const TestedDevice& tested, const std::string& name) {
  const size_t slash = name.find('/');
  const TpOp& op =
      *Op(name.substr(kOpPrefix.size(), slash - kOpPrefix.size())).get();
  const DLDataType dtype = *std::ranges::find(
      NumericDtypes(), name.substr(slash + 1), api->dtype_name);
  const bool given = !tested.target().shapes.empty();
  const std::vector<TestCall> samples = Samples(op, dtype);

  spy.op = &op;
  spy.native_calls = 0;
  spy.kernel_calls = 0;
  bool ran = false;
  tested.ExpectNoLeak(kReleases, [&] {
    ran = given ? CheckGiven(tested, op, dtype)
                : CheckAll(tested, op, dtype, samples);
  });
  // Leaks are looked for in only one dtype of each op, to keep a run short.
  static std::set<const TpOp*> measured;
  if (!given && spy.native_calls > 0 && measured.insert(&op).second) {
    for (TestCall sample : samples) {
      sample.fill = Fill::kPositive;
      if (sample.Size() > kSmall) ExpectNoScratchLeak(tested, sample);
    }
  }
  const bool view =
      (op.flags & TP_OP_VIEW) != 0 && tested.Declares(TP_DEVICE_STRIDED);
  if (view || spy.native_calls > 0) return std::string(kNative);
  if (!ran) throw Unsupported(std::string(kFallback));
  return std::string(kDecomposed);
}

}  // namespace tp::conformance
