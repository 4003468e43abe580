// The locks around the library's process-wide tables. None is on the path of an
// op, and all are left unlocked in the child of a fork.

#ifndef TENSORPLUG_CORE_BASE_GLOBAL_LOCK_H_
#define TENSORPLUG_CORE_BASE_GLOBAL_LOCK_H_

#include <mutex>

namespace tensorplug {

// In the order in which a thread may take them.
enum class Table {
  kPlugins,  // Held while a plugin loads, counts its devices or opens one.
  kRecords,  // Devices, ops, counts and the profile. No plugin code runs.
};

[[nodiscard]] std::unique_lock<std::recursive_mutex> Lock(Table table);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_BASE_GLOBAL_LOCK_H_
