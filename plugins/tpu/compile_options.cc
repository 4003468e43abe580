#include "plugins/tpu/compile_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>

namespace tp::tpu {
namespace {

// Protobuf's wire format.
std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}
std::string Field(int number, int64_t value) {
  return Varint(number << 3) + Varint(value);
}
std::string Field(int number, const std::string& message) {
  return Varint(number << 3 | 2) + Varint(message.size()) + message;
}

std::string Placement(std::span<const int> chips) {
  enum { kBuildOptions = 3, kPortable = 4 };
  enum { kOrdinal = 1, kReplicas = 4, kPartitions = 5, kAssignment = 9 };
  enum { kReplicaCount = 1, kComputationCount = 2, kComputation = 3, kIds = 1 };
  const int64_t replicas = std::max<int64_t>(std::ssize(chips), 1);
  const std::string build =
      Field(kOrdinal, -1) + Field(kReplicas, replicas) + Field(kPartitions, 1);
  if (chips.empty()) return Field(kBuildOptions, build) + Field(kPortable, 1);
  std::string ids;
  for (const int id : chips) ids += Varint(id);
  const std::string assignment = Field(kReplicaCount, replicas) +
                                 Field(kComputationCount, 1) +
                                 Field(kComputation, Field(kIds, ids));
  return Field(kBuildOptions, build + Field(kAssignment, assignment));
}

// Turns off a backend's fast min and max, which lose NaN.
std::string Flags(std::string_view platform) {
  enum { kOverrides = 7, kName = 1, kValue = 2, kBool = 2 };
  if (platform != "cpu" && platform != "cuda" && platform != "rocm") return "";
  const std::string flag = fmt::format("xla_{}_enable_fast_min_max",
                                       platform == "cpu" ? "cpu" : "gpu");
  return Field(kOverrides, Field(kName, flag) + Field(kValue, Field(kBool, 0)));
}

}  // namespace

std::string CompileOptions(std::string_view platform,
                           std::span<const int> chips) {
  return Placement(chips) + Flags(platform);
}

}  // namespace tp::tpu
