#include "support/cpus.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/number_in.h"
#include "support/ranks.h"

namespace tp::support {
namespace {

// Empty if the file cannot be read.
std::string ReadFile(const std::string& path) {
  const struct File {
    ~File() {
      if (descriptor >= 0) close(descriptor);
    }
    int descriptor;
  } file = {open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  std::string text;
  std::array<char, 4096> buffer;
  while (file.descriptor >= 0) {
    const ssize_t size = read(file.descriptor, buffer.data(), buffer.size());
    if (size <= 0) break;
    text.append(buffer.data(), size);
  }
  return text;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

bool ListsCpu(std::string_view controllers) {
  return std::ranges::count(Split(controllers, ','), "cpu") > 0;
}

// The path of this process's cgroup, from the text of /proc/self/cgroup. Its
// lines are "ID:CONTROLLERS:PATH", and version 2 lists no controllers.
std::optional<std::string_view> OwnCgroup(std::string_view text, bool v2) {
  for (std::string_view line : Split(text, '\n')) {
    line.remove_prefix(line.find(':') + 1);
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) continue;
    if (v2 ? colon == 0 : ListsCpu(line.substr(0, colon))) {
      return line.substr(colon + 1);
    }
  }
  return std::nullopt;
}

// The number that `text` starts with, or else 0.
int64_t LeadingNumber(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// A cgroup may run for `quota` microseconds in each `period`. Without a limit,
// the quota is "max" in version 2 and -1 in version 1.
std::optional<int> QuotaOf(const std::string& folder, bool v2) {
  const std::string text =
      ReadFile(folder + (v2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
  const int64_t quota = LeadingNumber(text);
  if (quota <= 0) return std::nullopt;
  const int64_t period =
      LeadingNumber(v2 ? std::string(Split(text, ' ').back())
                       : ReadFile(folder + "/cpu.cfs_period_us"));
  if (period <= 0) return std::nullopt;
  return std::min<int64_t>((quota - 1) / period + 1, kMaxThreads);
}

std::string_view WithoutLastSlash(std::string_view path) {
  return path.substr(0, path.size() - (path.ends_with('/') ? 1 : 0));
}

int CpusInAffinityMask() {
  std::array<cpu_set_t, 8> mask{};  // The kernel refuses one that is too short.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return std::max(CPU_COUNT_S(sizeof mask, mask.data()), 1);
}

// The CPUs that a launcher chose this process's from: all that its cpuset has.
// A thread that asks for every CPU is given those.
int CpusOfHost() {
  int cpus = 1;
  std::thread([&] {
    std::array<cpu_set_t, 8> all;
    std::memset(all.data(), 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, all.data());
    cpus = CpusInAffinityMask();
  }).join();
  return cpus;
}

// The ranks of a job on one host divide its CPUs, and its quota.
int MostCpus() {
  const int quota = CgroupCpuQuota().value_or(kMaxThreads);
  const int ranks = LocalRank().ranks;
  if (ranks == 1) return quota;
  return std::max(std::min(CpusOfHost(), quota) / ranks, 1);
}

}  // namespace

int AvailableCpus() {
  constexpr const char* kVariable = "TENSORPLUG_THREADS";
  const char* setting = std::getenv(kVariable);
  if (setting != nullptr && *setting != '\0') {
    return ParseThreadCount(kVariable, setting);
  }
  static const int most = MostCpus();
  return std::min(CpusInAffinityMask(), most);
}

int ParseThreadCount(std::string_view name, std::string_view text) {
  const int threads = NumberIn<int>(text).value_or(0);
  if (threads < 1 || threads > kMaxThreads) {
    throw std::invalid_argument(
        std::string(name) + " must be a whole number from 1 to " +
        std::to_string(kMaxThreads) + ", not '" + std::string(text) + "'");
  }
  return threads;
}

std::optional<int> CgroupCpuQuota(const std::string& root) {
  const std::string cgroups = ReadFile(root + "/proc/self/cgroup");
  const std::string mounts = ReadFile(root + "/proc/self/mountinfo");
  std::optional<int> smallest;
  for (const std::string_view line : Split(mounts, '\n')) {
    // "ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS", where TOP
    // is the cgroup that the mount point shows. A container sees only its own.
    const std::vector<std::string_view> fields = Split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    const bool v2 = type == "cgroup2";
    if (!v2 && !(type == "cgroup" && ListsCpu(fields.back()))) continue;
    const std::optional<std::string_view> own = OwnCgroup(cgroups, v2);
    const std::string_view top = WithoutLastSlash(fields[3]);
    if (!own ||
        !(std::string(*own) + '/').starts_with(std::string(top) + '/')) {
      continue;
    }
    // From the mount point down to the process's own cgroup.
    std::string folder = root + std::string(fields[4]);
    std::vector<std::string_view> names = Split(own->substr(top.size()), '/');
    if (names.empty()) names.emplace_back();
    // A path with ".." lies outside what the mount shows.
    if (std::ranges::count(names, "..") > 0) continue;
    for (const std::string_view name : names) {
      folder.append("/").append(name);
      const std::optional<int> quota = QuotaOf(folder, v2);
      if (quota && (!smallest || *quota < *smallest)) smallest = quota;
    }
  }
  return smallest;
}

}  // namespace tp::support
