// Runs one call on the device, and judges all that it did.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_CHECK_CALL_H_
#define TENSORPLUG_TESTS_CONFORMANCE_CHECK_CALL_H_

#include <cstdint>
#include <functional>

#include "tests/conformance/test_call.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {

enum class Ran : uint8_t {
  kYes,
  kRefused,  // The op does not take these arguments on any device.
  // It would fall back, or the device lacks one of its dtypes or the memory.
  kNotOnDevice,
};

// Throws a Violation if anything is wrong.
Ran CheckCall(const TestedDevice& tested, const TestCall& call,
              const Inputs& inputs);
inline Ran CheckCall(const TestedDevice& tested, const TestCall& call) {
  return CheckCall(tested, call, call.Make(tested.IndexDtype()));
}

// Throws a Violation if memory grows with each run of the call. The spy does
// not see what a kernel allocates for itself.
void ExpectNoScratchLeak(const TestedDevice& tested, const TestCall& call);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_CHECK_CALL_H_
