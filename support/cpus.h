// How many threads a process should compute on.

#ifndef TENSORPLUG_SUPPORT_CPUS_H_
#define TENSORPLUG_SUPPORT_CPUS_H_

#include <optional>
#include <string>
#include <string_view>

namespace tp::support {

inline constexpr int kMaxThreads = 1024;

// The value of TENSORPLUG_THREADS if that is set and not empty. Otherwise the
// CPUs in this thread's affinity mask, but no more than the cgroup's quota
// allows, nor than an equal share for each rank of an MPI job on this host.
// Throws std::invalid_argument if the variable has a bad value.
int AvailableCpus();

// Reads a count from 1 to kMaxThreads. Throws std::invalid_argument for any
// other text, with a message that calls the setting `name`.
int ParseThreadCount(std::string_view name, std::string_view text);

// The smallest CPU quota of this process's cgroup and its ancestors, in version
// 1 or 2, rounded up to whole CPUs. Empty if there is none or it cannot be
// read. `root` is put before every path, such as /proc/self/cgroup.
std::optional<int> CgroupCpuQuota(const std::string& root = "");

}  // namespace tp::support

#endif  // TENSORPLUG_SUPPORT_CPUS_H_
