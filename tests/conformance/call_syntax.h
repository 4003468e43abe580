// The calls that a text in the syntax of support/call_syntax.h describes.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_CALL_SYNTAX_H_
#define TENSORPLUG_TESTS_CONFORMANCE_CALL_SYNTAX_H_

#include <string_view>
#include <vector>

#include "tests/conformance/test_call.h"

namespace tp::conformance {

// Their operands have `dtype`. Throws std::invalid_argument.
std::vector<TestCall> ParseCalls(const TpOp& op, DLDataType dtype,
                                 std::string_view text);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_CALL_SYNTAX_H_
