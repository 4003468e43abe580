// The main function of the GoogleTest programs fails a test in which an op
// falls back to the CPU, on any thread, unless the test has asked for that.
// fallback_guard.py gives the reasons, and does the same for pytest.

#ifndef TENSORPLUG_TESTS_HARNESS_FALLBACK_GUARD_H_
#define TENSORPLUG_TESTS_HARNESS_FALLBACK_GUARD_H_

#include <cstdint>
#include <string>

#include "tensorplug/runtime.hpp"

namespace tensorplug::testing {

// For the rest of this test. `pattern` is a shell pattern for "OP on DEVICE",
// such as "floor on compiler:*". The `copyonly` device is always allowed.
void AllowFallbacks(const std::string& pattern);

// How often `op` has fallen back on `device` since the process began.
int64_t Fallbacks(const std::string& op, const tp::Device& device);

}  // namespace tensorplug::testing

#endif  // TENSORPLUG_TESTS_HARNESS_FALLBACK_GUARD_H_
