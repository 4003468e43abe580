#include "plugins/tpu/discovery.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace tp::tpu {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kGoogle = 0x1ae0;
// Google's network and disk controllers have the same vendor.
constexpr unsigned kChips[] = {0x27, 0x56, 0x5e, 0x62, 0x63,
                               0x6f, 0x76, 0x7c, 0x83};

unsigned ReadId(const fs::path& file) {
  unsigned id = 0;
  std::ifstream(file) >> std::hex >> id;
  return id;
}

bool HasChip(const fs::path& bus) {
  std::error_code no_bus;
  return std::ranges::any_of(
      fs::directory_iterator(bus, no_bus), [](const fs::directory_entry& slot) {
        return ReadId(slot.path() / "vendor") == kGoogle &&
               std::ranges::count(kChips, ReadId(slot.path() / "device")) > 0;
      });
}

}  // namespace

Client& TpuClient() {
  // Tests set the variable to a folder that imitates the bus.
  const std::string bus =
      Setting("TENSORPLUG_TEST_PCI_BUS", "/sys/bus/pci/devices");
  if (!HasChip(bus)) {
    throw Error(TP_UNAVAILABLE,
                fmt::format("there is no TPU chip in {}; "
                            "tpu(topology=\"v5e:2x2\") compiles without one",
                            bus));
  }
  Client& client = Client::Of(LoadLibtpu());
  CheckIsTpu(client.library, client.platform);
  return client;
}

const Library& LoadLibtpu() {
  try {
    return Library::Load(Setting("TPU_LIBRARY_PATH", "libtpu.so"));
  } catch (const Error& error) {
    // On TP_NOT_FOUND, the Python package looks for the libtpu wheel and tries
    // again.
    if (error.code() != TP_NOT_FOUND) throw;
    throw Error(TP_NOT_FOUND, fmt::format("{}; install tensorplug[tpu], or set "
                                          "TPU_LIBRARY_PATH to libtpu.so",
                                          error.what()));
  }
}

void CheckIsTpu(const Library& library, std::string_view platform) {
  if (Normalized(platform) == "tpu") return;
  throw Error(TP_FAILED_PRECONDITION,
              fmt::format("{} is for the platform {}, which is no TPU; open it "
                          "as pjrt(library=...)",
                          library.path(), platform));
}

}  // namespace tp::tpu
