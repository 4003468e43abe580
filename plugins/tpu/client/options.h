// What the options of a spec and the environment's variables mean.

#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/tpu/client/pjrt_api.h"

namespace tp::tpu {

// In lower case, and without spaces.
std::string Normalized(std::string_view text);

// An environment variable, or `otherwise` if it is unset or empty.
std::string Setting(const char* name, const char* otherwise = "");

// StableHLO's name for a `precision` option, which may be null.
const char* ParsePrecision(const char* option);

using ClientOptions = std::map<std::string, std::string>;

// Reads "name=value, name=value", or null. A value may be a list of integers,
// with or without brackets.
ClientOptions ParseClientOptions(const char* option);

// Reads the value of the option `name` as such a list.
std::vector<int64_t> ParseList(std::string_view name, std::string_view text);

// Gives each value the type that XLA wants for that name, or else the one that
// it is written as. The result points into `options` and `lists`.
std::vector<pjrt::NamedValue> NamedValues(
    const ClientOptions& options, std::deque<std::vector<int64_t>>& lists);

// Throws unless `ordinal` is below `count`. The message says that `owner` has
// that many devices.
void CheckOrdinal(int32_t ordinal, size_t count, std::string_view owner);

}  // namespace tp::tpu
