// Finding plugin files.

#ifndef TENSORPLUG_CORE_DEVICE_SEARCH_H_
#define TENSORPLUG_CORE_DEVICE_SEARCH_H_

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/device/plugin.h"

namespace tensorplug {

Status AddPluginDir(const std::string& path);

// The loaded plugin of this kind, or else the first file for it that loads.
StatusOr<const Plugin*> FindPlugin(const std::string& kind);

struct PluginReport {
  std::string kind;
  std::string path;
  StatusOr<int32_t> num_devices;
  size_t min_components = 0;
};

// Loads every file on the search path. Sorted by kind.
std::vector<PluginReport> SurveyPlugins();

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DEVICE_SEARCH_H_
