// Calls as text, in the syntax of the op table's samples: the shape of each
// input or None, and then attributes by name. Semicolons separate calls.
//
//   [8, 2048] None axis=1 mode='smallest'; [300*251, 7]
//
// A first length such as 300*251 stands for TestCall::copies of 251 slices.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_CALL_SYNTAX_H_
#define TENSORPLUG_TESTS_CONFORMANCE_CALL_SYNTAX_H_

#include <string_view>
#include <vector>

#include "tests/conformance/test_call.h"

namespace tp::conformance {

// Throws std::invalid_argument.
std::vector<TestCall> ParseCalls(const TpOp& op, DLDataType dtype,
                                 std::string_view text);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_CALL_SYNTAX_H_
