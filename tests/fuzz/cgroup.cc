// Fuzzes the files of /proc and /sys from which a cgroup's CPU quota is read,
// with imitations in a temporary folder.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "support/cpus.h"
#include "tests/fuzz/target.h"

namespace tp::fuzz {
namespace {

namespace fs = std::filesystem;

struct Root {
  Root() {
    Require(mkdtemp(path.data()) != nullptr, "there is a temporary folder");
    fs::create_directories(path + "/proc/self");
    fs::create_directories(path + "/cg/job");
  }
  ~Root() { fs::remove_all(path); }

  std::string path = fs::temp_directory_path() / "cgroup-XXXXXX";
};

}  // namespace

void Fuzz(Choices& in) {
  static const Root root;
  const auto write = [&](const char* file, std::string text) {
    in.Garble(text);
    std::ofstream(root.path + file) << text << '\n';
  };
  const auto number = [&] { return std::to_string(in.Int()); };
  write("/proc/self/cgroup", "4:cpu,cpuacct:/top/job\n0::/job");
  write("/proc/self/mountinfo",
        "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
        "32 22 0:28 /top /cg rw - cgroup cgroup rw,cpu,cpuacct");
  const std::string quota = in.OneIn(4) ? "max" : number();
  write("/cg/job/cpu.max", quota + " " + number());
  write("/cg/cpu.cfs_quota_us", number());
  write("/cg/cpu.cfs_period_us", number());
  const int cpus = support::CgroupCpuQuota(root.path).value_or(1);
  Require(cpus >= 1 && cpus <= support::kMaxThreads, "a quota is in range");
}

}  // namespace tp::fuzz
