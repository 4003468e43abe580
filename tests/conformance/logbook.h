// What a worker's child is doing, in memory that the parent can read after its
// death.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_LOGBOOK_H_
#define TENSORPLUG_TESTS_CONFORMANCE_LOGBOOK_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "tests/conformance/rules.h"

namespace tp::conformance {

// The pointers are to constants, which a fork leaves where they are.
struct Logbook {
  // The first call must come before the fork.
  static Logbook& Get();

  // For a child that is about to start.
  void ForgetHook();

  std::atomic<uint64_t> steps;
  std::atomic<const char*> hook;  // Of the latest thread to enter or leave one.
  std::atomic<const Rule*> blame;
  std::array<char, 2048> input;
};

// In the child: says what the plugin is about to be given, for the report of a
// failure, and that the child is not hanging.
void Step(std::string_view input);

// In the child: marks a hook as running, for the report of a crash or a hang.
class InHook {
 public:
  // `name` must be a literal. `blame` is the rule that a crash there breaks.
  explicit InHook(const char* name, const Rule& blame = kNoCrash);
  InHook(const InHook&) = delete;
  InHook& operator=(const InHook&) = delete;
  ~InHook();

 private:
  const char* outer_name_;
  const Rule* outer_blame_;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_LOGBOOK_H_
