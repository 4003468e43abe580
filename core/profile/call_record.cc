#include "core/profile/call_record.h"

#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <utility>

namespace tensorplug {
namespace {

constexpr size_t kMaxShownInputs = 6;

bool IsFallback(RanAs how) {
  return how == RanAs::kFallback || how == RanAs::kLibrary;
}

const char* SpanCategory(RanAs how) {
  switch (how) {
    case RanAs::kCollective:
      return "collective";
    case RanAs::kDecomposition:
      return "decomposition";
    case RanAs::kFallback:
    case RanAs::kLibrary:
      return "fallback";
    case RanAs::kCopy:
      return "copy";
    case RanAs::kCompile:
      return "compile";
    case RanAs::kWait:
      return "wait";
    default:
      return "op";
  }
}

// Writes types as `tensorplug bench --shapes` takes them, with each dtype that
// differs from the last: "float32 [8, 4] [4] int32 [2]".
class TypesWriter {
 public:
  // A dtype of no bits is left out.
  TypesWriter& Add(DLDataType dtype, Ints shape) {
    if (dtype.bits != 0 && dtype != last_) Word(DtypeName(last_ = dtype));
    Word("[");
    for (size_t i = 0; i < shape.size(); ++i) {
      if (i > 0) text_ += ", ";
      text_ += shape[i] == TP_UNKNOWN_DIM ? "?" : std::to_string(shape[i]);
    }
    text_ += ']';
    return *this;
  }
  TypesWriter& Word(std::string_view word) {
    text_.append(text_.empty() ? "" : " ").append(word);
    return *this;
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  DLDataType last_{};
};

std::string ResultTypeText(DLDataType dtype, Ints shape) {
  return TypesWriter().Word("->").Add(dtype, shape).text();
}

// The types of the inputs, or of the result if there are no inputs.
std::string ActivityTypesText(const Activity& activity) {
  if (activity.shapes != nullptr) return activity.shapes;
  auto inputs = activity.inputs;
  while (!inputs.empty() && inputs.back() == nullptr) {
    inputs = inputs.first(inputs.size() - 1);
  }
  if (inputs.empty() && activity.result_dtype.bits != 0) {
    return ResultTypeText(activity.result_dtype, activity.result_shape);
  }
  TypesWriter writer;
  for (const auto* x : inputs.first(std::min(inputs.size(), kMaxShownInputs))) {
    if (x == nullptr) {
      writer.Word("None");
    } else {
      writer.Add(x->device != nullptr ? x->dtype : DLDataType{}, ShapeOf(*x));
    }
  }
  if (inputs.size() > kMaxShownInputs) writer.Word("...");
  return writer.text();
}

std::string KernelName(const MissingKernel& kernel) {
  std::string name =
      fmt::format("{} {}", kernel.op->name, DtypeName(kernel.operands));
  if (kernel.result == kernel.operands) return name;
  return fmt::format("{} to {}", name, DtypeName(kernel.result));
}

// Whether the call has a line in the table, although it is a part of another.
bool StandsOut(RanAs how) { return IsFallback(how) || how == RanAs::kCompile; }

}  // namespace

CallRecord::CallRecord(const Activity& activity, Profiles profiles,
                       std::shared_ptr<CallRecord> parent)
    : profiles_(std::move(profiles)),
      parent_(std::move(parent)),
      op_{activity.device->name, activity.name, activity.how},
      has_components_(activity.device->num_components > 0),
      in_fallback_(parent_ &&
                   (parent_->in_fallback_ || IsFallback(parent_->op_.how))),
      reenters_(Outer() != nullptr &&
                (parent_->reenters_ || parent_->does_work())),
      listed_(!parent_ || (!in_fallback_ &&
                           (StandsOut(op_.how) ||
                            (parent_->has_components_ && Outer() == nullptr)))),
      // A copy within host memory adds nothing to the bytes that the enclosing
      // calls moved.
      moved_(listed_ || !activity.device->is_host() ? activity.moved : 0) {
  if (listed_) shapes_ = ActivityTypesText(activity);
  DescribeLoss(activity);
}

template <typename Visit>
void CallRecord::ForEachTotals(Visit visit) const {
  for (const std::shared_ptr<Profile>& profile : profiles_) {
    if (profile) visit(*profile->totals);
  }
}

CallRecord* CallRecord::Outer() const {
  return parent_ && parent_->op_.device == op_.device ? parent_.get() : nullptr;
}

bool CallRecord::does_work() const {
  return !StandsOut(op_.how) && op_.how != RanAs::kDecomposition &&
         op_.how != RanAs::kWait;
}

void CallRecord::DescribeLoss(const Activity& activity) {
  if (op_.how == RanAs::kLibrary && listed_) loss_.kernel = op_.name;
  if (activity.kernel.op == nullptr) return;
  if (op_.how == RanAs::kDecomposition) {
    // A host device decomposes by choice, and a wrapper leaves ops to others.
    if (activity.device->is_host() || has_components_) return;
    if (!listed_) {
      if (in_fallback_ || !Outer() || parent_->loss_.kernel.empty()) return;
      const Totals::Loss& outer = parent_->loss_;
      loss_.outer = outer.outer.empty() ? outer.kernel : outer.outer;
    }
  } else if (!listed_) {
    return;
  }
  loss_.kernel = KernelName(activity.kernel);
  for (const MissingKernel& kernel : activity.primitives) {
    if (!loss_.primitives.empty()) loss_.primitives += ", ";
    loss_.primitives += KernelName(kernel);
  }
}

void CallRecord::AddSpan(const char* category, const char* name,
                         bool on_this_thread, int64_t start,
                         int64_t duration) const {
  for (const std::shared_ptr<Profile>& profile : profiles_) {
    if (!profile || !profile->timeline) continue;
    const pid_t thread = on_this_thread ? gettid() : 0;
    profile->timeline->Add(op_.device,
                           {category, name, thread, start, duration});
  }
}

void CallRecord::SkipWait(int64_t start, int64_t duration) {
  AddSpan("wait", "report_timings", true, start, duration);
  if (CallRecord* outer = Outer()) outer->Adjust(-duration);
}

void CallRecord::End(const Activity& activity, int64_t start, int64_t duration,
                     bool failed, bool owes_timing) {
  AddSpan(SpanCategory(op_.how), op_.name.c_str(), true, start, duration);
  if (failed) return;
  ended_ = true;
  start_ = start;
  time_in_hook_ = duration;
  time_ += duration;
  ForEachTotals([&](Totals& totals) {
    if (listed_) totals.AddCall(op_, shapes_, moved_);
    if (owes_timing) totals.AddUnreported(1);
  });
  if (op_.how == RanAs::kProgram && listed_ && !has_steps_ && !owes_timing &&
      !has_components_) {
    AddUntimedSteps(*activity.program);
  }
  // A copy that is made of other copies moves its bytes once.
  if (parent_ && parent_->op_.how != RanAs::kCopy &&
      !(listed_ && Outer() != nullptr)) {
    parent_->moved_ += moved_;
  }
  if (listed_ && Outer() != nullptr) parent_->Adjust(-duration);
  if (does_work()) {
    for (CallRecord* call = Outer(); call != nullptr; call = call->Outer()) {
      ++call->parts_;
    }
  }
  if (timed_by_device_) Adjust(-duration);
  if (timed_by_device_ || !owes_timing) CountAsPart();
  Post();
}

void CallRecord::Add(const TpTiming& timing, bool from_hook) {
  const bool is_step = timing.ops != nullptr;
  const std::string name =
      is_step ? std::string("step: ") + timing.ops : op_.name;
  AddSpan(is_step ? "step" : "device", name.c_str(), is_step && from_hook,
          timing.start != 0 ? timing.start : start_, timing.duration);
  if (!is_step) {
    const bool replaces = !std::exchange(timed_by_device_, true);
    Adjust(timing.duration - (replaces ? time_in_hook_ : 0));
    if (ended_) CountAsPart();
  } else if ((op_.how == RanAs::kProgram || has_components_) && listed_) {
    has_steps_ = true;
    const Ints shape(timing.shape.data, timing.shape.size);
    AddStep(timing.ops, ResultTypeText(timing.dtype, shape), timing.duration);
    Adjust(-timing.duration);
  }
}

void CallRecord::Reported() {
  ForEachTotals([](Totals& totals) { totals.AddUnreported(-1); });
}

void CallRecord::AddStep(std::string_view ops, std::string_view shapes,
                         int64_t time) {
  const Totals::Op step = {op_.device, std::string(ops), RanAs::kStep};
  ForEachTotals([&](Totals& totals) {
    totals.AddCall(step, shapes, 0);
    totals.AddTime(step, time);
  });
}

void CallRecord::AddUntimedSteps(const TpProgram& program) {
  for (const TpNode* node : std::span(program.nodes, program.num_nodes)) {
    const TpValue& result = *program.values[node->result];
    const Ints shape(result.shape.data, result.shape.size);
    AddStep(node->op->name, ResultTypeText(result.dtype, shape), 0);
  }
}

void CallRecord::CountAsPart() {
  if (!does_work()) return;
  for (CallRecord* call = Outer(); call != nullptr; call = call->Outer()) {
    call->longest_part_ = std::max(call->longest_part_, time_);
    call->Post();
  }
}

void CallRecord::Adjust(int64_t time) {
  for (CallRecord* call = this; call != nullptr;
       call = call->listed_ ? nullptr : call->Outer()) {
    call->time_ += time;
    call->Post();
  }
}

void CallRecord::Post() {
  if (!ended_) return;
  const int64_t time = std::max<int64_t>(time_, 0);
  // A kernel for a decomposed op would take as long as the longest part.
  const int64_t loss = op_.how != RanAs::kDecomposition ? time
                       : parts_ > 1 ? time - std::min(time, longest_part_)
                                    : 0;
  ForEachTotals([&](Totals& totals) {
    if (listed_) totals.AddTime(op_, time - posted_time_);
    if (!loss_.kernel.empty()) totals.AddLoss(op_, loss_, loss - posted_loss_);
  });
  posted_time_ = time;
  posted_loss_ = loss;
}

}  // namespace tensorplug
