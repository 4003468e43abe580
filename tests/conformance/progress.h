#ifndef TENSORPLUG_TESTS_CONFORMANCE_PROGRESS_H_
#define TENSORPLUG_TESTS_CONFORMANCE_PROGRESS_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "tests/conformance/rules.h"

namespace tp::conformance {

// What the child process that runs the plugin is doing at this moment.
//
// It lies in memory that the child shares with the kit's main process, which
// can therefore still read it when the child has crashed or hangs, and report
// the hook and the input. The child writes it through BeginStep and HookScope.
// The pointers are to constants, whose addresses a fork does not change.
struct Progress {
  // The first call must come before the fork.
  static Progress& Get();

  // Clears what an earlier child left, before the next one starts.
  void ForgetHook();

  std::atomic<uint64_t> steps;  // A child hangs if this stops rising.
  // The running hook, of the thread that last entered or left one; or null.
  std::atomic<const char*> hook;
  std::atomic<const Rule*> blame;  // The rule that a crash now would break.
  std::array<char, 2048> input;    // The text given to BeginStep.
};

// In the child: describes what the plugin is about to be given, for the report
// of a failure, and restarts the timeout.
void BeginStep(std::string_view input);

// In the child: marks a hook as running, for the report of a crash or a hang.
class HookScope {
 public:
  // `name` must be a literal. `blame` is the rule that a crash there breaks.
  explicit HookScope(const char* name, const Rule& blame = kNoCrash);
  HookScope(const HookScope&) = delete;
  HookScope& operator=(const HookScope&) = delete;
  ~HookScope();

 private:
  const char* outer_name_;
  const Rule* outer_blame_;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_PROGRESS_H_
