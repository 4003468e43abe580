#ifndef TENSORPLUG_TESTS_CONFORMANCE_TESTED_DEVICE_H_
#define TENSORPLUG_TESTS_CONFORMANCE_TESTED_DEVICE_H_

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "tensorplug/plugin.h"
#include "tests/conformance/array.h"

namespace tp::conformance {

// What the command line asks to check, and on what inputs.
struct Target {
  std::string file;  // Either of these two may be empty.
  std::string spec;
  uint64_t seed = 0;
  bool thorough = false;
  std::string shapes;  // For ParseCalls, in place of each op's own calls.
};

// The ways in which a device may say that its arithmetic is not IEEE 754's.
struct Arithmetic {
  uint32_t flag;
  const char* name;
  const char* meaning;  // After "a device that".
};
inline constexpr Arithmetic kArithmetics[] = {
    {TP_DEVICE_FLUSHES_SUBNORMALS, "TP_DEVICE_FLUSHES_SUBNORMALS",
     "flushes subnormals"},
    {TP_DEVICE_TF32_PRODUCTS, "TP_DEVICE_TF32_PRODUCTS",
     "multiplies matrices in TF32"},
    {TP_DEVICE_BFLOAT16_PRODUCTS, "TP_DEVICE_BFLOAT16_PRODUCTS",
     "multiplies matrices in bfloat16"}};

inline constexpr TpContext kDefaultContext = {.struct_size = sizeof(TpContext)};
inline constexpr TpContext kNoFallback = {.struct_size = sizeof(TpContext),
                                          .fallback = TP_FALLBACK_FORBID};

// As Check, for a hook that a case calls directly. False if the hook declined.
bool CheckUnlessDeclined(TpError* error);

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
  void Close() {
    ordinals_.clear();
    device_ = {};
  }

  const Target& target() const { return target_; }
  // The rest needs an open device.
  const std::string& plugin_file() const { return plugin_file_; }
  const Device& device() const { return device_; }
  const TpHooks& hooks() const { return *device_->hooks; }
  bool Declares(uint32_t flag) const { return (device_->flags & flag) != 0; }
  bool Holds(DLDataType dtype) const;
  // The first of NumericDtypes, other than bool, that the device holds.
  DLDataType dtype() const;
  // int64, or int32 if the device lacks that.
  DLDataType IndexDtype() const;
  // A vector of that dtype. Throws Unsupported if the device holds neither.
  Tensor UploadIndices(const Shape& indices) const;
  bool spans_processes() const { return spans_processes_; }
  // Throws Unsupported if several threads cannot use the device at once.
  void RequireConcurrentUse() const;
  // The device, followed by its plugin's other devices unless the spec names an
  // ordinal.
  const std::vector<Device>& Ordinals() const;

  // Whole numbers from 1 to 7, on which BinaryOp is exact.
  Array SmallIntegers(Shape shape, uint64_t seed = 0) const;
  // A binary op that the device has a kernel for, or else `add`.
  Op BinaryOp() const;
  // Submits a short chain of dependent ops to `device`, reading nothing.
  Tensor SubmitChain(const Device& device, uint64_t seed,
                     int64_t length = 1000) const;
  // Throws a Violation of `rule` unless that chain gives the right values here.
  void ExpectWorks(const Rule& rule, uint64_t seed = 0) const;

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
  mutable std::vector<Device> ordinals_;  // Opened at their first use.
  bool spans_processes_ = false;
  bool forbidden_ = false;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_TESTED_DEVICE_H_
