// Generates calls from a seed, with sizes near those at which kernels tend to
// switch code paths.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_DRAWN_CALLS_H_
#define TENSORPLUG_TESTS_CONFORMANCE_DRAWN_CALLS_H_

#include <cstdint>
#include <vector>

#include "tests/conformance/test_call.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {

// How the device ran an op's samples, which decides how many calls it gets.
enum class Route : uint8_t {
  kKernel,
  // By other ops or other devices, whose kernels have cases of their own, or by
  // a program, which is slow to compile for each new shape.
  kIndirect,
};

// In the order in which to run them. A call is often followed by one that
// differs in a single way. A cache whose key leaves that out confuses the two.
std::vector<TestCall> DrawnCalls(const TestedDevice& tested, const TpOp& op,
                                 DLDataType dtype, Route route);

// A call that the command line gave, with each kind of values and of memory.
std::vector<TestCall> EveryVariation(const TestedDevice& tested, TestCall call);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_DRAWN_CALLS_H_
