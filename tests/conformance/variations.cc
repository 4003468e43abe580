#include "tests/conformance/variations.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "tests/conformance/families.h"

namespace tp::conformance {
namespace {

using enum Fill;

bool IsElementwise(const TpOp& op) {
  const Family* family = FamilyOf(op);
  return family != nullptr && family->elementwise;
}

}  // namespace

Fill PlainFill(const TestCall& call) {
  const TpOp& op = *call.op;
  if (Has(op, TP_TRAIT_SUMS_TERMS)) return kWhole;
  if (IsAmong(op, "prod cumulative_prod")) return kSigns;
  if (IsAmong(op, "max argmax logsumexp")) return kOneLarge;
  if (IsAmong(op, "min argmin")) return kOneSmall;
  if (IsAmong(op, "any")) return kOneNonzero;
  if (IsAmong(op, "all")) return kOneZero;
  // Integer powers refuse negative exponents.
  return IsAmong(op, "pow") ? kPositive : kSigned;
}

std::vector<Fill> FillsOf(const TestCall& call) {
  const TpOp& op = *call.op;
  const bool floats = IsInexact(call.dtype);
  const bool finite = floats && Has(op, TP_TRAIT_FINITE_INPUTS);
  const bool elementwise = IsElementwise(op);
  std::vector<Fill> fills = {kSigned};
  const auto add = [&](bool applies, std::initializer_list<Fill> more) {
    if (applies) std::ranges::copy(more, std::back_inserter(fills));
  };
  if (call.dtype.code == kDLBool) {
    add(true, {kOnes, kNegative, kOneZero, kOneNonzero, kMasked});
    return fills;
  }
  fills.push_back(kPositive);
  add(IsAmong(op, "linalg.solve linalg.inv linalg.det linalg.slogdet"),
      {kPivoted});
  add(Has(op, TP_TRAIT_CONDITIONED_INPUT), {kIndefinite});
  add(IsAmong(op, "linalg.qr linalg.svd linalg.svdvals linalg.det"),
      {kZeroColumn});
  if (call.dtype.code == kDLComplex || Has(op, TP_TRAIT_CONDITIONED_INPUT)) {
    return fills;
  }
  add(!elementwise && !finite, {kOneGreatest, kOneLeast});
  add(!elementwise && !finite && floats, {kOneNan});
  add(!floats, {kWide});
  // No model says how the error of a plugin's own op grows.
  if (!support::IsBuiltIn(op)) return fills;

  add(true, {kTies, kClose});
  add(!floats && IsAmong(op, "bitcast"), {kAnyBits});
  add(floats, {kWhole, kTiny, kLarge});
  add(floats && !finite, {kWide});
  if (elementwise) {
    add(true, {kBoundaries, kAnyBits, kAllPairs});
    add(floats, {kSubnormal});
    return fills;
  }
  add(true, {kOnes, kSigns, kNegative, kAscending, kDescending, kOneLarge,
             kOneSmall, kOneZero, kOneNonzero});
  add(floats, {kMasked, kHidden});
  add(floats && !finite, {kShifted, kShiftedDown, kFewSpecials});
  add(!finite, {kLowest});
  return fills;
}

std::vector<TestCall> MemoryVariations(const TestCall& call, bool strided) {
  std::vector<TestCall> calls;
  if (call.shapes.empty() || call.copies > 1) return calls;
  const auto vary = [&]() -> TestCall& {
    calls.push_back(call);
    calls.back().guarded = calls.back().as_program = false;
    return calls.back();
  };
  for (size_t i = 1; strided && i <= kLayouts.size(); ++i) {
    vary().first_layout = i % kLayouts.size();
  }
  if ((call.op->flags & TP_OP_PURE) == 0) return calls;
  vary().donated = UINT64_MAX;
  const size_t inputs = std::min<size_t>(call.shapes.size(), 6);
  for (size_t i = 0; inputs > 1 && i < inputs; ++i) {
    if (call.shapes[i]) vary().donated = uint64_t{1} << i;
  }
  TestCall& twice = vary();
  twice.aliased = true;
  for (size_t i = 0; i < inputs; ++i) {
    if (twice.SourceOf(i) != i) return calls;
  }
  calls.pop_back();
  return calls;
}

std::vector<TestCall> SampleVariations(const TestCall& sample, bool strided) {
  const bool small = sample.Size() <= kSmall;
  // A large odd length covers vector bodies, tails and threads at once.
  const bool odd = sample.Size() % 4 == 1;
  TestCall plain = sample;
  plain.fill = PlainFill(sample);
  plain.as_program = small || odd;
  std::vector<TestCall> calls = {plain};
  calls[0].guarded = small;
  if (sample.shapes.empty() || sample.Size() == 0) return calls;

  for (const Fill fill : FillsOf(sample)) {
    const bool usual = fill == kSigned || fill == kPositive || fill == kWide;
    const bool special =
        fill == kOneNan || fill == kOneGreatest || fill == kOneLeast;
    const bool pairs = fill == kAllPairs && sample.Size() == 1;
    if (fill == plain.fill || !small || !(usual || special || pairs)) continue;
    calls.push_back(plain);
    calls.back().fill = fill;
    for (std::optional<Shape>& shape : calls.back().shapes) {
      if (pairs && shape) shape = Shape{kNumSpecials * kNumSpecials};
    }
  }
  for (TestCall& call : MemoryVariations(plain, strided)) {
    const bool matters_most =
        call.LayoutOf(0) == Layout::kSpaced || call.donated == UINT64_MAX;
    if (small || (odd && matters_most)) calls.push_back(std::move(call));
  }
  return calls;
}

}  // namespace tp::conformance
