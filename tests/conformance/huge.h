// Calls whose offsets outgrow a narrow integer or a float.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_HUGE_H_
#define TENSORPLUG_TESTS_CONFORMANCE_HUGE_H_

#include <vector>

#include "tests/conformance/test_call.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {

// Calls whose result depends on elements past the first 2^24. A thorough run
// adds calls on tensors above 4 GiB. Most ops have none.
std::vector<TestCall> HugeCalls(const TestedDevice& tested, const TpOp& op,
                                DLDataType dtype);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_HUGE_H_
