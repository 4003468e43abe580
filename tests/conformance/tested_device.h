#ifndef TENSORPLUG_TESTS_CONFORMANCE_TESTED_DEVICE_H_
#define TENSORPLUG_TESTS_CONFORMANCE_TESTED_DEVICE_H_

#include <chrono>
#include <functional>
#include <string>

#include "tensorplug/plugin.h"
#include "tests/conformance/array.h"

namespace tp::conformance {

// The plugin file and the spec from the command line. Either may be empty.
struct Target {
  std::string file;
  std::string spec;
};

inline constexpr TpContext kNoFallback = {.struct_size = sizeof(TpContext),
                                          .fallback = TP_FALLBACK_FORBID};

// Polls until `done` returns true, or else until the timeout. A device may free
// memory later, on a thread of its own.
bool Eventually(const std::function<bool()>& done,
                std::chrono::milliseconds timeout = std::chrono::seconds(2));

// The device under test, and the checks that many cases share.
//
// Cases receive it as their argument. It is only ever opened in a Worker's
// child process, so the main process never runs a plugin's code. A case cannot
// know which dtypes and kernels the device has, so SmallIntegers, BinaryOp and
// SubmitChain make work that any device can run, with exact results. A check
// that fails throws a Violation.
class TestedDevice {
 public:
  explicit TestedDevice(const Target& target) : target_(target) {}

  // Loads the plugin and opens the device, unless that was done.
  void Open();
  void ForbidOpening() { forbidden_ = true; }
  void Close() { device_ = {}; }

  const Target& target() const { return target_; }
  // The rest needs an open device.
  const std::string& plugin_file() const { return plugin_file_; }
  const Device& device() const { return device_; }
  const TpHooks& hooks() const { return *device_->hooks; }
  bool Declares(uint32_t flag) const { return (device_->flags & flag) != 0; }
  bool Holds(DLDataType dtype) const;
  // The first of NumericDtypes, other than bool, that the device holds.
  DLDataType dtype() const;

  // Whole numbers from 1 to 7, on which BinaryOp is exact.
  Array SmallIntegers(Shape shape, uint64_t seed = 0) const;
  // A binary op that the device has a kernel for, or else `add`.
  Op BinaryOp() const;
  // Submits a short chain of dependent ops to `device`, reading nothing.
  Tensor SubmitChain(const Device& device, uint64_t seed,
                     int64_t length = 1000) const;
  // Throws a Violation of `rule` unless that chain gives the right values here.
  void ExpectWorks(const Rule& rule, uint64_t seed = 0) const;
  // Throws a Violation of kValues if BinaryOp is wrong even with a wait after
  // each step. Cases about ordering call this first, so that a wrong kernel is
  // not reported as a race.
  void ExpectBinaryOpWorks(int64_t length) const;

  // Waits for all work, and ignores its errors: reading a result reports them.
  void Drain() const;
  // Calls `body`, and throws a Violation of `rule` if each call leaves more
  // payloads alive. What only the first call leaves is a cache.
  void ExpectNoLeak(const Rule& rule, const std::function<void()>& body) const;
  // In bytes, once all work is done; -1 if the device does not say.
  int64_t MemoryInUse() const;
  // Calls `round` in batches of `rounds`, and throws a Violation of `rule` if
  // the heap or the device's memory grows by 32 KiB a call in every batch.
  void ExpectSteadyMemory(const Rule& rule, const std::function<void()>& round,
                          int rounds = 16) const;

 private:
  const Target& target_;
  std::string plugin_file_;
  Device device_;
  bool forbidden_ = false;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_TESTED_DEVICE_H_
