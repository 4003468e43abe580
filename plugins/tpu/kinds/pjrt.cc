// The `pjrt` kind: the devices of any PJRT library.

#include <filesystem>
#include <system_error>

#include "plugins/tpu/device/device.h"
#include "tensorplug/plugin.hpp"

namespace tp::tpu {
namespace {

enum { kLibrary, kClientOptions, kPrecision };
constexpr const char* kOptions[] = {"library", "options", "precision", nullptr};

// libtpu must be opened as `tpu`, which looks for a chip first: without one,
// libtpu spends minutes asking a metadata server. The two kinds would also each
// start it.
void RefuseLibtpu(const std::filesystem::path& path) {
  std::error_code missing;
  for (const auto& file : {path, std::filesystem::canonical(path, missing)}) {
    if (!file.filename().native().starts_with("libtpu")) continue;
    throw Error(
        TP_INVALID_ARGUMENT,
        path.native() +
            " is libtpu; open it as tpu, with TPU_LIBRARY_PATH set to it");
  }
}

// With no path, XLA's library for the CPU.
const Library& LoadPjrt(const char* path) {
  constexpr const char* kVariable = "TENSORPLUG_PJRT_LIBRARY";
  const bool named = path != nullptr && *path != '\0';
  RefuseLibtpu(named ? path : Setting(kVariable));
  return named ? Library::Load(path)
               : LoadNamedBy(kVariable, "xla_cpu_pjrt.so", "xla-cpu-pjrt");
}

TpError* Count(int32_t* count) {
  return Guard(
      [&] { *count = std::ssize(Client::Of(LoadPjrt(nullptr)).chips); });
}

TpError* Open(TpDevice* device) {
  return Guard([&] {
    const char* precision = ParsePrecision(device->options[kPrecision]);
    const ClientOptions options =
        ParseClientOptions(device->options[kClientOptions]);
    Client& client = Client::Of(LoadPjrt(device->options[kLibrary]), options);
    ChipDevice::Open(*device, client.ChipAt(device->ordinal), precision);
  });
}

constexpr TpPlugin kPlugin = ChipPlugin("pjrt", kOptions, Count, Open);

}  // namespace
}  // namespace tp::tpu

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  tp::api = runtime;
  *plugin = &tp::tpu::kPlugin;
  return nullptr;
}
