// What `tensorplug bench` times, as its arguments choose.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/call_syntax.h"
#include "tools/commands.h"

namespace tensorplug::tools {

inline constexpr std::string_view kUpload = "copy_to_device";
inline constexpr std::string_view kDownload = "copy_from_device";

// A call of an op, or a copy.
struct BenchCase {
  bool is_copy() const { return name == kUpload || name == kDownload; }

  std::string name;
  std::string label;
  tp::support::WrittenCall call;
};

struct BenchOptions {
  std::string target;
  std::vector<std::string> ops;
  std::vector<DLDataType> dtypes;
  const std::string* shapes = nullptr;  // One of the arguments.
};

int64_t ElementsIn(const tp::support::WrittenInput& input);

BenchOptions ReadBenchOptions(Arguments arguments);

// Call it once the device is open, since its plugin may add ops.
std::vector<BenchCase> BenchCases(const BenchOptions& options);

}  // namespace tensorplug::tools
