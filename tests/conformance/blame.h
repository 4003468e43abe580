// Narrows a failure down: to the least input, and to the kernel at fault.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_BLAME_H_
#define TENSORPLUG_TESTS_CONFORMANCE_BLAME_H_

#include <functional>

#include "tests/conformance/check_call.h"

namespace tp::conformance {

// As CheckCall, but it narrows a failure down. The Violation names a wrong
// kernel in the op's decomposition, or else the smallest call that breaks the
// same rule.
Ran CheckAndNarrow(const TestedDevice& tested, const TestCall& call);

// Looks for a wrong kernel behind `work`, which has just failed. It runs `work`
// again and records its kernel calls, and then checks each call alone, on the
// recorded values. It throws the Violation of the first call that is wrong by
// itself, which would otherwise pass for a race, a leak or another op's fault.
// The kernels of the op `except` are left out.
void BlameKernels(const TestedDevice& tested, const std::function<void()>& work,
                  const TpOp* except = nullptr);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_BLAME_H_
