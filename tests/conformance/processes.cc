// The hooks by which a device that spans processes keeps them in step after a
// failure. Every process of the job runs these cases at the same time.

#include <fmt/format.h>

#include <thread>

#include "tests/conformance/case.h"
#include "tests/conformance/guarded_buffer.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

constexpr char kPlannedFailure[] = "a failure planned by the kit";

// What run_together is given to call.
struct CountedBody {
  static TpError* Run(void* argument) {
    auto& body = *static_cast<CountedBody*>(argument);
    ++body.calls;
    if (std::this_thread::get_id() != body.caller) body.on_other_thread = true;
    return body.fails ? api->error_new(TP_ABORTED, kPlannedFailure) : nullptr;
  }

  bool fails = false;
  std::thread::id caller = std::this_thread::get_id();
  int calls = 0;
  bool on_other_thread = false;
};

// Returns whether the hook succeeded.
bool RunTogetherOnce(const TestedDevice& tested, bool fails_here) {
  CountedBody body = {.fails = fails_here};
  bool succeeded = true;
  try {
    const HookScope running("run_together");
    Check(tested.hooks().run_together(tested.device()->state, &kDefaultContext,
                                      CountedBody::Run, &body));
  } catch (const Error& error) {
    if (error.code() == TP_DECLINED && body.calls == 0) {
      throw Unsupported("the run_together hook declines");
    }
    succeeded = false;
  }
  if (body.calls != 1 || body.on_other_thread) {
    throw Violation(kCollectives, "one call of the body, on the same thread",
                    body.on_other_thread ? "a call on another thread"
                                         : fmt::format("{} calls", body.calls));
  }
  return succeeded;
}

void RunTogether(TestedDevice& tested) {
  RequireHook(tested.hooks().run_together, "run_together");
  const TpDevice& device = *tested.device().get();
  const bool is_first = device.first_component == 0;
  const bool is_last =
      device.first_component + device.num_components == device.total_components;
  const struct {
    const char* where;
    bool fails_here;
    bool fails_anywhere;
  } steps[] = {{"no process", false, false},
               {"the first process", is_first, true},
               {"the last process", is_last, true},
               {"every process", true, true},
               {"no process, after those failures", false, false}};
  for (const auto& [where, fails_here, fails_anywhere] : steps) {
    BeginStep(fmt::format("run_together with a body that fails in {}", where));
    if (RunTogetherOnce(tested, fails_here) != fails_anywhere) continue;
    throw Violation(kCollectives,
                    fails_anywhere ? "an error in every process" : "success",
                    fails_anywhere ? "success" : "an error");
  }
}

// Every process is told of the same failure, so they are still in step. The
// message is unmapped after each call, so a device that kept it crashes.
void NoteFailure(TestedDevice& tested) {
  RequireHook(tested.hooks().note_failure, "note_failure");
  BeginStep("note_failure twice with a message that is then freed, and ops");
  for (int i = 0; i < 2; ++i) {
    const GuardedBuffer message(kPlannedFailure, sizeof kPlannedFailure);
    const HookScope running("note_failure");
    tested.hooks().note_failure(tested.device()->state,
                                static_cast<const char*>(message.data()));
  }
  tested.Drain();
  tested.ExpectWorks(kCollectives);
}

constexpr Case kCases[] = {
    {"processes.run_together", kCollectives, RunTogether},
    {"processes.note_failure", kCollectives, NoteFailure},
};

}  // namespace

std::span<const Case> ProcessCases() { return kCases; }

}  // namespace tp::conformance
