#include "tests/conformance/drawn_calls.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <string_view>
#include <utility>

#include "tests/conformance/call_syntax.h"
#include "tests/conformance/families.h"
#include "tests/conformance/huge.h"
#include "tests/conformance/variations.h"

namespace tp::conformance {
namespace {

// Work is counted in elements. This is the fixed cost of a call.
constexpr int64_t kCallWork = 2000;
constexpr int64_t kUnlimited = int64_t{1} << 40;
// Guard tensors around a longer result would cost more than the call.
constexpr int64_t kMostGuarded = int64_t{1} << 15;

// Models spend their time in these ops, so a device often has a separate kernel
// of each for each dtype.
constexpr std::string_view kTunedOps =
    "random.uniform random.normal add multiply copy astype where sum mean max "
    "nn.softmax nn.log_softmax nn.layer_norm nn.rms_norm nn.gelu nn.silu "
    "nn.relu matmul nn.conv nn.attention nn.grouped_attention take scatter_add "
    "permute_dims concat slice";

// Simple ops that stand for each way of launching a GPU kernel. A very large
// call of one is cheap.
constexpr std::string_view kWidelyLaunchedOps =
    "add multiply copy astype where nn.relu sum take slice";

// If the call has indices, adds it once for each way of being out of range.
void AddBadIndices(TestCall call, std::vector<TestCall>& calls) {
  if (call.shapes.size() < 2 || call.InputParam(1).kind != TP_INDICES ||
      CountOf(call.shapes[1].value_or(Shape{0})) == 0) {
    return;
  }
  call.fill = Fill::kBadIndex;
  for (call.skip = 0; call.skip < kNumBadIndices; ++call.skip) {
    calls.push_back(call);
  }
}

// Whether models often compute in this dtype.
bool IsCommon(DLDataType dtype) {
  return std::ranges::count(
             std::array{kDtypeOf<float>, kBfloat16, kFloat16, kDtypeOf<bool>,
                        kDtypeOf<int8_t>, kDtypeOf<int32_t>, kDtypeOf<int64_t>},
             dtype) > 0;
}

// Whether the op is mostly used with this dtype.
bool IsMain(const TestedDevice& tested, const TpOp& op, DLDataType dtype) {
  if (dtype == kBfloat16 || dtype == kFloat16) return IsAmong(op, kTunedOps);
  if (dtype == kDtypeOf<bool>) {
    return IsAmong(
        op,
        "any all count_nonzero flatnonzero logical_and logical_or logical_not");
  }
  if (dtype == kDtypeOf<int8_t>) return IsAmong(op, "wide_matmul");
  if (dtype == kDtypeOf<int32_t>) {
    return IsAmong(op, "cumulative_sum") || !tested.Holds(kDtypeOf<float>) ||
           Samples(op, kDtypeOf<float>).empty();
  }
  if (dtype == DLDataType{kDLComplex, 64, 1}) {
    return IsAmong(op, "fft.fft fft.ifft fft.irfft");
  }
  return dtype == kDtypeOf<float>;
}

// The budget for one call. Calls of up to this much work all run. A costlier
// call runs with a probability that makes its expected work equal the budget.
// An op's kernels share most of their code, so its main dtypes get every call
// and the other dtypes get a sample.
int64_t Budget(const TestedDevice& tested, const TpOp& op, DLDataType dtype,
               Route route) {
  const bool thorough = tested.target().thorough;
  if (route == Route::kIndirect) return thorough ? kCallWork : 20;
  if (IsMain(tested, op, dtype)) return kUnlimited;
  if (thorough) return int64_t{1} << 20;
  const int64_t budget = IsCommon(dtype) ? 4000 : 150;
  const auto held = std::ranges::count_if(
      NumericDtypes(), [&](DLDataType each) { return tested.Holds(each); });
  return held <= 6 ? 16 * budget : budget;
}

uint64_t SeedOf(const TestedDevice& tested, const TpOp& op, DLDataType dtype) {
  uint64_t seed = Hash(dtype.code * 256 + dtype.bits, tested.target().seed);
  for (const char c : std::string_view(op.name)) seed = Hash(c, seed);
  return seed;
}

class CallGenerator {
 public:
  CallGenerator(const TestedDevice& tested, const Family& family,
                TestCall blank, Route route)
      : tested_(tested),
        family_(family),
        blank_(std::move(blank)),
        route_(route),
        budget_(Budget(tested, *blank_.op, blank_.dtype, route)),
        has_large_budget_(budget_ > kCallWork),
        seed_(SeedOf(tested, *blank_.op, blank_.dtype)),
        fills_(FillsOf(blank_)),
        count_(std::ranges::find(family.longest, 0) - family.longest.begin()) {
    blank_.fill = PlainFill(blank_);
  }

  std::vector<TestCall> Calls() && {
    ForValues();
    if (family_.elementwise) ForElements();
    for (int round = 0; round < (tested_.target().thorough ? 3 : 1); ++round) {
      Short();
      HighRanks();
      Tiles();
      for (size_t i = 0; i < count_; ++i) PowersOfTwo(i);
      Mixed();
    }
    if (route_ == Route::kKernel) ForShapes();
    if (has_large_budget_) {
      std::ranges::move(HugeCalls(tested_, *blank_.op, blank_.dtype),
                        std::back_inserter(calls_));
    }
    // What large calls left in a kernel's scratch memory must not matter.
    for (int i = 0; i < 4; ++i) Add(Drawn(Between(1, 9)));
    return std::move(calls_);
  }

 private:
  uint64_t Next() { return Hash(0, seed_ + draws_++); }
  int64_t Below(int64_t bound) { return static_cast<int64_t>(Next() % bound); }
  Shape Between(int64_t least, int64_t most) {
    Shape lengths(count_);
    for (int64_t& length : lengths) length = least + Below(most - least + 1);
    return lengths;
  }

  // Starts a draft, with the lengths cut to the family's limits. If the work is
  // too much, the first lengths are cut first. The length at `kept` is never
  // cut.
  Draft Drawn(Shape lengths, size_t kept = SIZE_MAX) {
    for (size_t i = 0; i < count_; ++i) {
      if (i == kept) continue;
      lengths[i] = std::min(lengths[i], (int64_t{1} << family_.longest[i]) + 1);
    }
    for (size_t i = 0; i < count_; ++i) {
      if (i != kept && CountOf(lengths) > int64_t{1} << family_.most_work) {
        lengths[i] = 1;
      }
    }
    return {blank_, std::move(lengths), Next()};
  }

  // A random choice of whether to run a call; see Budget.
  bool Affords(int64_t work) { return Below(work + kCallWork) < budget_; }

  void Push(TestCall call, Fill fill) {
    call.fill = fill;
    call.skip = Next() >> 32;
    calls_.push_back(std::move(call));
  }

  // Completes the draft, and adds it with some variations. Returns how many
  // random choices that took, or 0 if the call was left out.
  size_t Add(Draft draft, bool always = false) {
    family_.complete(draft);
    TestCall& call = draft.call;
    const int64_t work = std::max(
        call.Size() * std::max<int64_t>(std::ssize(call.shapes) / 2, 1),
        CountOf(draft.lengths) >> std::max(family_.most_work - 18, 0));
    if (route_ == Route::kIndirect && work > 4 * kSmall) return 0;
    if (!always && !Affords(work)) return 0;
    call.as_program = tested_.target().thorough;
    Push(call, call.fill);
    calls_.back().guarded = work <= kMostGuarded;
    if (always || call.shapes.empty()) return draft.choices;
    if (work <= kMostGuarded || Below(2) == 0) {
      Push(call, fills_[Below(std::ssize(fills_))]);
    }
    const std::vector<TestCall> others =
        MemoryVariations(call, tested_.Declares(TP_DEVICE_STRIDED));
    for (const TestCall& other : others) {
      const int64_t odds = work <= kMostGuarded ? 8 : 24;
      if (Below(other.aliased ? 2 : odds) == 0) Push(other, other.fill);
    }
    return draft.choices;
  }

  // The calls of Family::for_values, with every fill.
  void ForValues() {
    for (TestCall& call :
         ParseCalls(*blank_.op, blank_.dtype, family_.for_values)) {
      const bool small = call.Size() <= kSmall;
      if (!small && route_ == Route::kIndirect) continue;
      call.as_program =
          small && route_ == Route::kKernel && budget_ == kUnlimited;
      for (const Fill fill : fills_) {
        if (small || Affords(call.Size() / 4)) Push(call, fill);
      }
      if (small && route_ == Route::kKernel) Aliased(call);
      if (route_ == Route::kKernel) AddBadIndices(call, calls_);
    }
  }

  // Passes one tensor as both inputs. A kernel's short cut for that case, such
  // as `x - x == 0`, is wrong for special values.
  void Aliased(TestCall call) {
    call.aliased = true;
    if (call.shapes.size() < 2 || call.SourceOf(1) == 1) return;
    for (const Fill fill : fills_) {
      if (fill == Fill::kAllPairs || fill == Fill::kFewSpecials) {
        Push(call, fill);
      }
    }
  }

  // Every value of 16 bits, and each special value as the scalar for which a
  // kernel may have a short cut.
  void ForElements() {
    if (route_ == Route::kIndirect || blank_.dtype.code == kDLComplex) return;
    TestCall call = ParseCalls(*blank_.op, blank_.dtype, family_.for_values)[0];
    if (call.shapes.size() == 1 && IsInexact(call.dtype) &&
        call.dtype.bits <= 32) {
      call.shapes[0] = Shape{call.dtype.bits == 16 ? 65536 : 32768};
      Push(call, call.dtype.bits == 16 ? Fill::kAnyBits : Fill::kWide);
    }
    if (call.shapes.size() != 2) return;
    call.fill = Fill::kAllPairs;
    for (size_t i = 0; i < kNumSpecials && Affords(0); ++i) {
      call.shapes = {Shape{kNumSpecials}, Shape()};
      calls_.emplace_back(call).skip = i * kNumSpecials;
      call.shapes = {Shape(), Shape{kNumSpecials * kNumSpecials}};
      calls_.emplace_back(call).skip = i;
    }
  }

  // Small calls, with many choices of attributes.
  void Short() {
    const int calls = count_ == 1 ? 6 : 8 * static_cast<int>(count_);
    for (int i = 0; i < calls; ++i) Add(Drawn(Between(1, 9)));
    Neighbours(Drawn(Between(2, 6)));
    if (!family_.elementwise) Neighbours(Drawn(Shape(count_, 2 + Below(4))));
  }

  // Calls that differ from `first` in one choice or one length, or have the
  // lengths reversed. Each comes right after `first`.
  void Neighbours(const Draft& first) {
    if (!has_large_budget_ && !Affords(4 * kCallWork)) return;
    const size_t choices = std::min<size_t>(Add(first, true), 32);
    for (size_t j = 0; j <= choices + count_; ++j) {
      Draft other = first;
      if (j < choices) other.changed = j;
      if (j == choices) std::ranges::reverse(other.lengths);
      if (j > choices) ++other.lengths[j - choices - 1];
      if (j > 0 && has_large_budget_) Add(first, true);
      Add(other, true);
    }
  }

  void HighRanks() {
    for (const size_t rank : {4, 4, 4, 5, 5, 5, 6, 6, 7, 7, 8, 9, 10, 12}) {
      if (rank > 6 && family_.most_work < 14) break;
      Draft draft = Drawn(Between(2, 3));
      draft.high_rank = rank;
      Add(draft);
    }
  }

  // Whole tiles, which take a kernel's fast path, and then one ragged side.
  void Tiles() {
    for (const int64_t tile : {2, 4, 8, 16, 16, 32, 32, 64, 64, 128, 256}) {
      Add(Drawn(Shape(count_, tile)));
      for (const bool ragged : {false, true}) {
        Shape lengths = Between(1, tile < 128 ? 3 : 2);
        for (int64_t& length : lengths) length *= tile;
        if (count_ > 2) lengths[0] = 1 + Below(2);
        if (ragged) lengths[Below(std::ssize(lengths))] += 1 + Below(tile - 1);
        Add(Drawn(lengths));
      }
    }
  }

  // One length at, beside and between the powers of two; the others short.
  void PowersOfTwo(size_t which) {
    const int longest = family_.longest[which];
    const auto add = [&](int64_t length) {
      Shape lengths = Between(0, length > kSmall ? 2 : 3);
      for (int64_t& other : lengths) other = std::max<int64_t>(other, 1);
      lengths[which] = length;
      Add(Drawn(lengths, which));
    };
    for (int bits = 4; bits <= longest; ++bits) {
      const int64_t power = int64_t{1} << bits;
      // Above 2^12 the calls are costly, so each power gets only one of the
      // three lengths below. The last power may get two.
      const int64_t only = bits > 12 ? Below(3) : -1;
      if (only <= 0) add(power);
      if (only == -1 || only == 1 || bits == longest) add(power + 1 + Below(3));
      if (only == -1 || only == 2) {
        add(Below(3) == 0 ? power - 1 : power + Below(power / 2));
      }
    }
    // The first index that a float32 lacks is 2^24 + 1.
    if (tested_.target().thorough && longest == 16 &&
        !tried_past_float32_[which]) {
      tried_past_float32_[which] = true;
      Shape lengths(count_, 1);
      lengths[which] = (int64_t{1} << 24) + 44;
      Add(Drawn(lengths, which));
    }
  }

  // Several lengths of middling size at once.
  void Mixed() {
    for (size_t i = 0; i < 5 * (count_ - 1); ++i) {
      Shape lengths(count_, 1);
      const int64_t doublings = family_.most_work - 1 - Below(7);
      for (int64_t j = 0; j < doublings; ++j) {
        // The last lengths grow most often.
        lengths[std::max(Below(std::ssize(lengths)),
                         Below(std::ssize(lengths) - 1))] *= 2;
      }
      for (int64_t& length : lengths) {
        length += std::array<int64_t, 4>{0, 1, -length / 4,
                                         Below(length / 2 + 1)}[Below(4)];
      }
      Add(Drawn(lengths));
    }
  }

  // The calls of Family::for_shapes.
  void ForShapes() {
    bool is_first = true;
    for (TestCall& call :
         ParseCalls(*blank_.op, blank_.dtype, family_.for_shapes)) {
      call.fill = blank_.fill;
      const int64_t size = call.Size() * call.copies;
      const bool always = std::exchange(is_first, false) || size <= 4 * kSmall;
      if (!(always && has_large_budget_) &&
          !Affords(std::max(call.Size(), size / 16)))
        continue;
      Push(call, call.fill);
      if (size <= kSmall && has_large_budget_) {
        for (const TestCall& other : MemoryVariations(call, false)) {
          Push(other, other.fill);
        }
      }
      // Beyond 65,535 blocks of 256 threads, or of 1,024.
      const bool thorough = tested_.target().thorough;
      if (call.copies > 1000 && budget_ == kUnlimited &&
          (thorough || IsAmong(*blank_.op, kWidelyLaunchedOps))) {
        call.copies *= thorough ? 65 : 16;
        Push(call, call.fill);
      }
    }
  }

  const TestedDevice& tested_;
  const Family& family_;
  TestCall blank_;
  const Route route_;
  const int64_t budget_;
  // Whether every cheap call runs, as do the few costly ones that matter most.
  const bool has_large_budget_;
  const uint64_t seed_;
  const std::vector<Fill> fills_;
  const size_t count_;  // Of the family's lengths.
  uint64_t draws_ = 0;
  std::array<bool, std::tuple_size_v<decltype(Family::longest)>>
      tried_past_float32_{};
  std::vector<TestCall> calls_;
};

}  // namespace

std::vector<TestCall> DrawnCalls(const TestedDevice& tested, const TpOp& op,
                                 DLDataType dtype, Route route) {
  const Family* family = FamilyOf(op);
  if (family == nullptr) return {};
  return CallGenerator(tested, *family, {op, dtype}, route).Calls();
}

std::vector<TestCall> EveryVariation(const TestedDevice& tested,
                                     TestCall call) {
  call.skip = SeedOf(tested, *call.op, call.dtype) >> 32;
  call.fill = PlainFill(call);
  call.as_program = true;
  std::vector<TestCall> calls = {call};
  calls[0].guarded = call.Size() * call.copies <= kMostGuarded;
  for (const Fill fill : FillsOf(call)) {
    if (fill == call.fill || call.shapes.empty()) continue;
    // A few elements hold few values, so those get several rounds of them.
    for (int64_t done = 0; done < 256;
         done += std::max<int64_t>(call.Size(), 4)) {
      TestCall& round = calls.emplace_back(call);
      round.fill = fill;
      round.skip += done;
    }
  }
  AddBadIndices(call, calls);
  for (TestCall& other :
       MemoryVariations(call, tested.Declares(TP_DEVICE_STRIDED))) {
    calls.push_back(std::move(other));
  }
  return calls;
}

}  // namespace tp::conformance
