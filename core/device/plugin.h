// Loading one plugin file.

#ifndef TENSORPLUG_CORE_DEVICE_PLUGIN_H_
#define TENSORPLUG_CORE_DEVICE_PLUGIN_H_

#include <optional>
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

// Loads the file unless it is loaded, under this or another name, and makes it
// the provider of its kind. One that was looked for as `kind` and is of another
// provides nothing. Errors start with the path.
StatusOr<const Plugin*> LoadPlugin(const std::string& path,
                                   std::optional<std::string_view> kind = {});

// Null if no plugin of this kind is loaded.
const Plugin* LoadedPlugin(std::string_view kind);
std::vector<const Plugin*> LoadedPlugins();

// Names the first required hook that is missing.
Status CheckRequiredHooks(const TpHooks& hooks);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DEVICE_PLUGIN_H_
