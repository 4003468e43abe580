#include "plugins/tpu/client/compile_options.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>

#include "plugins/tpu/client/options.h"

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

// The CUDA toolkit that pip installed beside XLA's library, or empty if there
// is none. Left alone, XLA would prefer any toolkit in /usr/local/cuda, however
// old.
std::string ToolkitBeside(const std::filesystem::path& library) {
  const auto packages = library.parent_path().parent_path().parent_path();
  const bool is_12 = library.parent_path().native().ends_with("12");
  const auto toolkit = packages / "nvidia" / (is_12 ? "cuda_nvcc" : "cu13");
  std::error_code missing;
  return exists(toolkit / "nvvm" / "libdevice", missing) ? toolkit : "";
}

}  // namespace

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

std::string CompilerFlags(std::string_view platform,
                          const std::string& library) {
  enum { kOverrides = 7, kName = 1, kValue = 2, kString = 1, kBool = 2 };
  std::string flags;
  const auto set = [&](const std::string& name, const std::string& value) {
    flags += Field(kOverrides, Field(kName, name) + Field(kValue, value));
  };
  // Otherwise a 16-bit float is not rounded, and cannot overflow, between ops.
  set("xla_allow_excess_precision", Field(kBool, 0));
  // A backend's fast min and max lose NaN.
  if (platform == "cpu") set("xla_cpu_enable_fast_min_max", Field(kBool, 0));
  // XNNPACK caches the packed right operand of a large product by its address,
  // and so mistakes any later operand at that address for it.
  if (platform == "cpu") set("xla_cpu_use_xnnpack", Field(kBool, 0));
  if (platform == "cuda" || platform == "rocm") {
    set("xla_gpu_enable_fast_min_max", Field(kBool, 0));
  }
  if (platform != "cuda") return flags;
  const auto set_default = [&](const char* name, const std::string& value) {
    if (Setting("XLA_FLAGS").find(name) == std::string::npos) set(name, value);
  };
  // Trying Triton's kernels for each product takes seconds, or in float32 up to
  // a minute, and a model ends up no faster than with cuBLAS alone.
  set_default("xla_gpu_enable_triton_gemm", Field(kBool, 0));
  if (const std::string toolkit = ToolkitBeside(library); !toolkit.empty()) {
    set_default("xla_gpu_cuda_data_dir", Field(kString, toolkit));
  }
  return flags;
}

}  // namespace tp::tpu
