// The cases that come from the op table: one for each op and dtype.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_OPS_H_
#define TENSORPLUG_TESTS_CONFORMANCE_OPS_H_

#include <string>
#include <string_view>
#include <vector>

#include "tests/conformance/tested_device.h"

namespace tp::conformance {

// A case is named "op.NAME/DTYPE".
inline constexpr std::string_view kOpPrefix = "op.";

// How an op ran. A case that passes answers with one of the first two. The last
// is the reason that an unsupported case gives.
inline constexpr std::string_view kNative = "native";
inline constexpr std::string_view kDecomposed = "decomposed";
inline constexpr std::string_view kFallback = "fallback";
// Starts the reason of a case that could not read Target::shapes.
inline constexpr std::string_view kBadShapes = "--shapes: ";

// For the dtypes that the device holds. Includes the ops that its plugin added.
std::vector<std::string> OpCaseNames(const TestedDevice& tested);

// Returns kNative or kDecomposed.
std::string RunOpCase(const TestedDevice& tested, const std::string& name);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_OPS_H_
