// `tensorplug devices`.

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "tensorplug/runtime.hpp"
#include "tools/commands.h"

namespace tensorplug::tools {
namespace {

struct Listing {
  std::vector<std::pair<std::string, std::string>> devices;   // Spec, path.
  std::vector<std::pair<std::string, std::string>> failures;  // Path, reason.

  void Add(const TpPluginInfo& info) {
    if (info.error != nullptr || info.num_devices == 0) {
      failures.emplace_back(
          info.path, info.error != nullptr ? info.error : "it found no device");
    } else if (info.min_components > 0) {
      devices.emplace_back(fmt::format("{}(...)", info.kind), info.path);
    } else {
      for (int32_t i = 0; i < info.num_devices; ++i) {
        devices.emplace_back(fmt::format("{}:{}", info.kind, i), info.path);
      }
    }
  }
};

}  // namespace

int Devices(Arguments arguments) {
  if (!arguments.empty()) throw UsageError("it takes no arguments");
  Listing listing;
  tp::Check(tp::api->plugin_list(
      [](void* state, const TpPluginInfo* info) {
        static_cast<Listing*>(state)->Add(*info);
      },
      &listing));

  listing.devices.insert(listing.devices.begin(), {"DEVICE", "PLUGIN"});
  size_t width = 0;
  for (const auto& [spec, path] : listing.devices) {
    width = std::max(width, spec.size());
  }
  for (const auto& [spec, path] : listing.devices) {
    fmt::print("{:{}}  {}\n", spec, width, path);
  }
  if (!listing.failures.empty()) fmt::print("\nNot usable:\n");
  for (const auto& [path, reason] : listing.failures) {
    fmt::print("  {}: {}\n", path, reason);
  }
  return 0;
}

}  // namespace tensorplug::tools
