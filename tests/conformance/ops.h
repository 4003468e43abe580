// The cases that come from the op table: one for each op and dtype.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_OPS_H_
#define TENSORPLUG_TESTS_CONFORMANCE_OPS_H_

#include <string>
#include <string_view>
#include <vector>

#include "tests/conformance/subject.h"

namespace tp::conformance {

// A case is named "op.NAME/DTYPE".
inline constexpr std::string_view kOpPrefix = "op.";

// How an op ran: a passed case's answer, or the reason for an unsupported one.
inline constexpr std::string_view kNative = "native";
inline constexpr std::string_view kDecomposed = "decomposed";
inline constexpr std::string_view kFallback = "fallback";

// For the dtypes that the device holds. Includes the ops that its plugin added.
std::vector<std::string> OpCaseNames(const Subject& subject);

// Returns kNative or kDecomposed.
std::string RunOpCase(const Subject& subject, const std::string& name);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_OPS_H_
