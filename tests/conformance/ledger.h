// Stands between the runtime and the hooks of some devices, to count what they
// make and free and to vary what they are given. There is one to a process.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_LEDGER_H_
#define TENSORPLUG_TESTS_CONFORMANCE_LEDGER_H_

#include <atomic>
#include <cstdint>

#include "tensorplug/plugin.h"

namespace tp::conformance {

struct Ledger {
  // Replaces the hooks in the runtime's copy of the tables of `device` and its
  // components, none of which may be in use.
  static void Watch(TpDevice* device);

  // Set by cases.

  const TpDevice* subject = nullptr;  // The device under test.
  std::atomic<const TpOp*> op = nullptr;
  // Pass the subject its structs as a newer runtime would.
  std::atomic<bool> longer_structs = false;
  // Counts down at each copy or kernel of another device, which fails at zero.
  std::atomic<int64_t> calls_until_failure = -1;

  // Read by cases.

  std::atomic<int64_t> live_payloads = 0;  // On all the devices watched.
  std::atomic<int64_t> closes = 0;         // Of the subject.
  // Calls that the subject did not decline: of its kernel for `op`, and of its
  // executables with that op.
  std::atomic<int64_t> native_calls = 0;
  std::atomic<int64_t> kernel_calls = 0;  // The former alone.
  // Kernels of other devices whose context allowed them to fall back.
  std::atomic<int64_t> unrestricted_calls = 0;
  // Calls of an import's deleter by the subject, beyond the first.
  std::atomic<int64_t> repeated_deletions = 0;
};

inline constinit Ledger ledger;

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

#endif  // TENSORPLUG_TESTS_CONFORMANCE_LEDGER_H_
