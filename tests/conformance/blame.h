// Narrows a failure down: to the least input, and to the kernel at fault.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_BLAME_H_
#define TENSORPLUG_TESTS_CONFORMANCE_BLAME_H_

#include <functional>

#include "tests/conformance/check_call.h"

namespace tp::conformance {

// As CheckCall. A Violation is that of a wrong kernel in the op's
// decomposition, or else that of the least call that breaks the same rule.
Ran CheckAndNarrow(const TestedDevice& tested, const TestCall& call);

// For `work` that has just failed. Runs it again, and then each of its kernel
// calls alone, on the values that it had. Throws the Violation of the first
// that is wrong by itself, which would otherwise pass for a race, a leak or
// another op's fault. Leaves out the kernels of the op `except`.
void BlameKernels(const TestedDevice& tested, const std::function<void()>& work,
                  const TpOp* except = nullptr);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_BLAME_H_
