// What the profiles know of one call, and how that goes into their totals.

#pragma once

#include <memory>
#include <string>

#include "core/profile/measure.h"

namespace tensorplug {

// A call is counted as soon as it returns, since its process may end at any
// moment. An asynchronous device reports the true time later, and the record
// then corrects the time of the call and of the calls that enclose it.
//
// Guarded by Table::kRecords.
class CallRecord {
 public:
  // `parent` is the call that this one is a part of, or null.
  CallRecord(const Activity& activity, Profiles profiles,
             std::shared_ptr<CallRecord> parent);

  // Whether the call is made from within a hook of its own device.
  bool reenters() const { return reenters_; }

  // Just before this call, the profile waited for the device's timings. This
  // subtracts that wait from the time of the enclosing calls.
  void SkipWait(int64_t start, int64_t duration);
  // Ends a call that did not decline. A call that `failed` appears only in the
  // timeline. `owes_timing` means that the device will report the call's time
  // later, and Reported must then be called.
  void End(const Activity& activity, int64_t start, int64_t duration,
           bool failed, bool owes_timing);
  // Adds a timing from the device, before or after End. `from_hook` means that
  // it comes from the thread that is making the call.
  void Add(const TpTiming& timing, bool from_hook);
  void Reported();

 private:
  // The enclosing call if that is on the same device, or else null.
  CallRecord* Outer() const;
  // Whether it is a hook that computes or copies.
  bool does_work() const;
  void DescribeLoss(const Activity& activity);
  void AddSpan(const char* category, const char* name, bool on_this_thread,
               int64_t start, int64_t duration) const;
  void AddStep(std::string_view ops, std::string_view shapes, int64_t time);
  void AddUntimedSteps(const TpProgram& program);
  // Tells the enclosing calls how long this one took, once that is known.
  void CountAsPart();
  // Changes the time of the call, and of the calls that have it as a part.
  void Adjust(int64_t time);
  // Brings the totals up to date with the call's time.
  void Post();
  template <typename Visit>
  void ForEachTotals(Visit visit) const;

  const Profiles profiles_;
  const std::shared_ptr<CallRecord> parent_;
  const Totals::Op op_;
  const bool has_components_;
  const bool in_fallback_;
  const bool reenters_;
  const bool listed_;  // It has a line in the table.
  std::string shapes_;
  Totals::Loss loss_;  // Its kernel is empty if none would help.

  bool ended_ = false;
  bool timed_by_device_ = false;
  bool has_steps_ = false;
  int64_t start_ = MonotonicNow();
  int64_t time_in_hook_ = 0;
  int64_t time_ = 0;
  int64_t moved_ = 0;
  // Of a decomposition: how many hooks it called, and the longest of them.
  int64_t parts_ = 0;
  int64_t longest_part_ = 0;
  // The amounts that Post has added to the totals so far.
  int64_t posted_time_ = 0;
  int64_t posted_loss_ = 0;
};

}  // namespace tensorplug
