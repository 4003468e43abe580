// The locks around the library's process-wide tables. The child of a fork finds
// them unlocked. An op takes a lock only while a profile is running, and the
// first time that it needs an entry, such as the count of its fallbacks.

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
