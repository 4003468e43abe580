// The locks around the library's process-wide tables, which the child of a fork
// finds unlocked. An op takes one only the first time that it needs an entry,
// such as the count of its fallbacks, and while a profile is running.

#pragma once

#include <mutex>

namespace tensorplug {

// In the order in which a thread may take them.
enum class Table {
  kPlugins,  // Held while a plugin loads, counts its devices or opens one.
  kRecords,  // Devices, ops, counts and the profile. No plugin code runs.
};

[[nodiscard]] std::unique_lock<std::recursive_mutex> Lock(Table table);

}  // namespace tensorplug
