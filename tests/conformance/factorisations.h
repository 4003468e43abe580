// Judges factors whose signs, or even whose magnitudes, the op leaves open, by
// the equations that define them.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_FACTORISATIONS_H_
#define TENSORPLUG_TESTS_CONFORMANCE_FACTORISATIONS_H_

#include <cstddef>
#include <vector>

#include "tests/conformance/rules.h"
#include "tests/conformance/test_call.h"

namespace tp::conformance {

// Whether a right result may differ from the reference's even in magnitude, as
// the columns that complete a basis do.
bool IsOpenFactor(const TestCall& call, size_t result);

// Throws a Violation of `rule` unless the results multiply back to the input.
// Does nothing for an op other than qr, svd, eigh and eig.
void ExpectFactors(const Rule& rule, const TestCall& call, const Inputs& inputs,
                   const std::vector<Tensor>& results);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_FACTORISATIONS_H_
