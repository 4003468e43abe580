// The quota of a cgroup, read from imitations of /proc and /sys.

#include "support/cpus.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace tp::support {
namespace {

class CgroupTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) const {
    const std::filesystem::path file = root_ + path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text << '\n';
  }

  // Version 2, with the process in `cgroup`.
  void MountV2(const std::string& cgroup) const {
    Write("/proc/self/cgroup", "0::" + cgroup);
    Write("/proc/self/mountinfo",
          "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw");
  }

  // Version 1, whose mounts show the cgroups from `top` down.
  void MountV1(const std::string& cgroup, const std::string& top) const {
    Write("/proc/self/cgroup",
          "5:cpuset:/other\n4:cpu,cpuacct:" + cgroup + "\n0::/");
    Write("/proc/self/mountinfo",
          "31 22 0:27 / /cpuset rw - cgroup cgroup rw,cpuset\n32 22 0:28 " +
              top + " /cg rw - cgroup cgroup rw,cpu,cpuacct");
  }

  void LimitV1(const std::string& folder, const std::string& quota) const {
    Write(folder + "/cpu.cfs_quota_us", quota);
    Write(folder + "/cpu.cfs_period_us", "50000");
  }

  std::optional<int> Quota() const { return CgroupCpuQuota(root_); }

 private:
  std::string root_ = testing::TempDir() + "cgroup-XXXXXX";
};

TEST_F(CgroupTest, NoFilesMeanNoQuota) { EXPECT_EQ(Quota(), std::nullopt); }

TEST_F(CgroupTest, RoundsUpToWholeCpus) {
  MountV2("/");
  for (const auto& [text, cpus] :
       {std::pair("1000 100000", 1), std::pair("200000 100000", 2),
        std::pair("250000 100000", 3),
        std::pair("9223372036854775807 1", kMaxThreads)}) {
    Write("/cg/cpu.max", text);
    EXPECT_EQ(Quota(), cpus) << text;
  }
}

TEST_F(CgroupTest, IgnoresWhatIsNoLimit) {
  MountV2("/");
  for (const char* text : {"max 100000", "", "100000 0", "100000 x", "x"}) {
    Write("/cg/cpu.max", text);
    EXPECT_EQ(Quota(), std::nullopt) << text;
  }
}

TEST_F(CgroupTest, TakesTheSmallestAmongTheAncestors) {
  MountV2("/a/b/c");
  Write("/cg/a/cpu.max", "800000 100000");
  Write("/cg/a/b/cpu.max", "300000 100000");
  Write("/cg/a/b/c/cpu.max", "500000 100000");
  Write("/cg/a/sibling/cpu.max", "100000 100000");
  EXPECT_EQ(Quota(), 3);
}

TEST_F(CgroupTest, IgnoresAMountThatDoesNotHoldTheProcess) {
  MountV2("/../elsewhere");
  Write("/cg/cpu.max", "100000 100000");
  EXPECT_EQ(Quota(), std::nullopt);
  MountV1("/job2", "/job");
  LimitV1("/cg", "50000");
  EXPECT_EQ(Quota(), std::nullopt);
}

TEST_F(CgroupTest, ReadsVersion1) {
  MountV1("/job", "/");
  LimitV1("/cg", "-1");
  LimitV1("/cpuset/job", "50000");
  EXPECT_EQ(Quota(), std::nullopt);
  LimitV1("/cg/job", "200000");
  EXPECT_EQ(Quota(), 4);
}

TEST_F(CgroupTest, ReadsAContainersOwnMount) {
  MountV1("/docker/1f", "/docker/1f");
  LimitV1("/cg", "100000");
  EXPECT_EQ(Quota(), 2);
}

}  // namespace
}  // namespace tp::support
