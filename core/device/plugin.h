// Loading one plugin file.

#ifndef TENSORPLUG_CORE_DEVICE_PLUGIN_H_
#define TENSORPLUG_CORE_DEVICE_PLUGIN_H_

#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "tensorplug/plugin.h"

namespace tensorplug {

// A loaded plugin. Neither it nor its code ever goes away.
struct Plugin : TpPlugin {
  std::string path;

  StatusOr<int32_t> CountDevices() const;
};

// Loads the file unless it is loaded, under this or another name. Errors start
// with the path.
StatusOr<const Plugin*> LoadPlugin(const std::string& path);

// Null if no plugin of this kind is loaded.
const Plugin* LoadedPlugin(std::string_view kind);
std::vector<const Plugin*> LoadedPlugins();

// Names the first required hook that is missing.
Status CheckRequiredHooks(const TpHooks& hooks);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DEVICE_PLUGIN_H_
