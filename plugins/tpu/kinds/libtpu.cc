#include "plugins/tpu/kinds/libtpu.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <string>

#include "support/ranks.h"

namespace tp::tpu {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kGoogle = 0x1ae0;
// The PCI device ids of TPU chips. The vendor id is not enough, since Google's
// network and disk controllers have it too.
constexpr unsigned kChips[] = {0x27, 0x56, 0x5e, 0x62, 0x63,
                               0x6f, 0x76, 0x7c, 0x83};

unsigned ReadId(const fs::path& file) {
  unsigned id = 0;
  std::ifstream(file) >> std::hex >> id;
  return id;
}

int CountChips(const fs::path& bus) {
  std::error_code no_bus;
  return std::ranges::count_if(
      fs::directory_iterator(bus, no_bus), [](const fs::directory_entry& slot) {
        return ReadId(slot.path() / "vendor") == kGoogle &&
               std::ranges::count(kChips, ReadId(slot.path() / "device")) > 0;
      });
}

// libtpu takes all of a host's chips, unless it is told to see only one and to
// make a slice of just that one.
void TakeOwnChip(int chips) {
  const auto [rank, ranks] = support::LocalRank();
  if (ranks == 1 || !Setting("TPU_VISIBLE_CHIPS").empty()) return;
  if (ranks > chips) {
    throw Error(TP_UNAVAILABLE,
                fmt::format("{} ranks run on this host, which has {} TPU "
                            "chip{}; start at most one rank for each",
                            ranks, chips, chips == 1 ? "" : "s"));
  }
  setenv("TPU_VISIBLE_CHIPS", std::to_string(rank).c_str(), 1);
  setenv("TPU_PROCESS_BOUNDS", "1,1,1", 1);
  setenv("TPU_CHIPS_PER_PROCESS_BOUNDS", "1,1,1", 1);
  setenv("ALLOW_MULTIPLE_LIBTPU_LOAD", "1", 1);
}

// Says what libtpu may be waiting for, unless it is destroyed soon.
class SlowStartNotice {
 public:
  ~SlowStartNotice() { started_.set_value(); }

 private:
  static void Watch(const std::future<void>& started) {
    constexpr std::chrono::seconds kNoticeDelay{5};
    if (started.wait_for(kNoticeDelay) == std::future_status::ready) return;
    std::fputs(
        "tensorplug: libtpu is still starting. On a slice of several hosts, it "
        "waits until a program has opened `tpu` on each of them.\n",
        stderr);
  }

  std::promise<void> started_;
  std::future<void> watcher_ =
      std::async(std::launch::async, Watch, started_.get_future());
};

}  // namespace

Client& TpuClient() {
  // Tests set the variable to a folder that imitates the bus.
  const std::string bus =
      Setting("TENSORPLUG_TEST_PCI_BUS", "/sys/bus/pci/devices");
  const int chips = CountChips(bus);
  if (chips == 0) {
    throw Error(TP_UNAVAILABLE,
                fmt::format("there is no TPU chip in {}; "
                            "tpu(topology=\"v5e:2x2\") compiles without one",
                            bus));
  }
  TakeOwnChip(chips);
  const SlowStartNotice notice;
  Client& client = Client::Of(LoadLibtpu());
  CheckPlatform(client.library, client.platform, "tpu");
  return client;
}

const Library& LoadLibtpu() {
  return LoadNamedBy("TPU_LIBRARY_PATH", "libtpu.so", "tensorplug[tpu]");
}

}  // namespace tp::tpu
