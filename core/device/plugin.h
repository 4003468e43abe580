// Loading plugin files, and finding them by kind.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "tensorplug/plugin.h"

namespace tensorplug {

// A loaded plugin. Neither it nor its code ever goes away.
struct Plugin : TpPlugin {
  std::string path;  // Empty if it has no file.

  StatusOr<int32_t> CountDevices() const;
};

// Loads the file unless it is loaded, under this or another name, and makes it
// the provider of its kind. If `kind` is given, a plugin of another kind is an
// error. Errors start with the path.
StatusOr<const Plugin*> LoadPlugin(const std::string& path,
                                   std::optional<std::string_view> kind = {});

// As TpRuntime.plugin_add and TpRuntime.plugin_set_loader.
Status AddPlugin(const TpPlugin& table, const char* path);
void SetPythonLoader(TpError* (*load)(const char* path));

// Null if no plugin of this kind is loaded.
const Plugin* LoadedPlugin(std::string_view kind);
std::vector<const Plugin*> LoadedPlugins();

// Names the first required hook that is missing.
Status CheckRequiredHooks(const TpHooks& hooks);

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
