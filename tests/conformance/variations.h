// The same call with other values, layouts and sharing of memory.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_VARIATIONS_H_
#define TENSORPLUG_TESTS_CONFORMANCE_VARIATIONS_H_

#include <vector>

#include "tests/conformance/test_call.h"

namespace tp::conformance {

// The values on which a misplaced or missing element shows best.
Fill PlainFill(const TestCall& call);

// Every fill for which the op's tolerance holds, and that could reveal a fault.
std::vector<Fill> FillsOf(const TestCall& call);

// The call with other layouts, with donation, and with one tensor twice.
std::vector<TestCall> MemoryVariations(const TestCall& call, bool strided);

// What one of the op table's samples is run as: first itself, then with a few
// other values, then its MemoryVariations.
std::vector<TestCall> SampleVariations(const TestCall& sample, bool strided);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_VARIATIONS_H_
