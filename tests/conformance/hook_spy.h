#ifndef TENSORPLUG_TESTS_CONFORMANCE_HOOK_SPY_H_
#define TENSORPLUG_TESTS_CONFORMANCE_HOOK_SPY_H_

#include <atomic>
#include <cstdint>

#include "tensorplug/plugin.h"

namespace tp::conformance {

// Stands between the runtime and the hooks of the device under test and of its
// components. It counts what those hooks allocate, free and run, and can change
// what they are given or make them fail.
//
// A case sets the controls, runs ops through the public API, and reads the
// counters. Hooks are plain C functions, so the one spy of a process is the
// global `spy`. Hooks may run on any thread, so its fields are atomic.
struct HookSpy {
  // Replaces the hooks in the runtime's copy of the tables of `device` and its
  // components, none of which may be in use. At most eight devices are watched
  // at a time; the hooks of any further one are left as they are.
  static void Watch(TpDevice* device);

  // Controls.

  const TpDevice* tested = nullptr;       // The device under test.
  std::atomic<const TpOp*> op = nullptr;  // The op whose calls are counted.
  // Hooks get structs with an extra field, as a newer runtime would pass them.
  std::atomic<bool> longer_structs = false;
  // Counts down at each copy or kernel of a component. The call that finds it
  // at zero fails.
  std::atomic<int64_t> calls_until_failure = -1;
  // Sees each call of a kernel of the tested device, before it runs.
  std::atomic<void (*)(const TpContext*, const TpCall&)> observer = nullptr;

  // Counters.

  std::atomic<int64_t> live_payloads = 0;  // On all the watched devices.
  std::atomic<int64_t> closes = 0;         // Of the tested device.
  // Calls of `op` that the tested device did not decline, whether a kernel or
  // an executable ran them.
  std::atomic<int64_t> native_calls = 0;
  std::atomic<int64_t> kernel_calls = 0;  // The native calls that a kernel ran.
  std::atomic<int64_t> plan_calls = 0;    // On the tested device.
  // Kernel calls on components whose context allowed a fallback to the CPU.
  std::atomic<int64_t> unrestricted_calls = 0;
  // How often the tested device called a DLPack deleter that had already run.
  std::atomic<int64_t> repeated_deletions = 0;
};

inline constinit HookSpy spy;

// A struct as a later minor version might lay it out.
template <typename T>
struct Longer {
  static constexpr uint64_t kPattern = 0xa5a5a5a5a5a5a5a5;

  explicit Longer(const T& fields) : known(fields) {
    known.struct_size = sizeof *this;
  }

  T known;
  uint64_t added = kPattern;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_HOOK_SPY_H_
