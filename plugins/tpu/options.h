// What the options of a spec and the environment's variables mean.

#ifndef TENSORPLUG_PLUGINS_TPU_OPTIONS_H_
#define TENSORPLUG_PLUGINS_TPU_OPTIONS_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/tpu/pjrt_api.h"

namespace tp::tpu {

// In lower case, and without spaces.
std::string Normalized(std::string_view text);

// An environment variable, or `otherwise` if it is unset or empty.
std::string Setting(const char* name, const char* otherwise = "");

// StableHLO's name for a `precision` option, which may be null.
const char* ParsePrecision(const char* option);

using ClientOptions = std::map<std::string, std::string>;

// Reads "name=value, name=value", or null.
ClientOptions ParseClientOptions(const char* option);

// Makes each value a bool, an integer, a float or a string, by how it is
// written. The result points into `options`.
std::vector<pjrt::NamedValue> NamedValues(const ClientOptions& options);

// Throws unless `ordinal` is below `count`. The message says that `owner` has
// that many devices.
void CheckOrdinal(int32_t ordinal, size_t count, std::string_view owner);

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_OPTIONS_H_
