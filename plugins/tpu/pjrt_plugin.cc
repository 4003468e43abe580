// The `pjrt` kind: the devices of any PJRT library.

#include <filesystem>
#include <system_error>

#include "plugins/tpu/device.h"
#include "tensorplug/plugin.hpp"

namespace tp::tpu {
namespace {

enum { kLibrary, kClientOptions, kPrecision };
constexpr const char* kOptions[] = {"library", "options", "precision", nullptr};

TpError* NeedsLibrary() {
  return api->error_new(
      TP_INVALID_ARGUMENT,
      "name a PJRT library, as in pjrt(library=\"/path/to.so\")");
}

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

TpError* Open(TpDevice* device) {
  const char* path = device->options[kLibrary];
  if (path == nullptr || *path == '\0') return NeedsLibrary();
  return Guard([&] {
    RefuseLibtpu(path);
    const char* precision = ParsePrecision(device->options[kPrecision]);
    const ClientOptions options =
        ParseClientOptions(device->options[kClientOptions]);
    ChipDevice::Open(*device, Client::Of(Library::Load(path), options),
                     precision);
  });
}

constexpr TpPlugin kPlugin = {
    .struct_size = sizeof(TpPlugin),
    .abi_version = TP_ABI_VERSION,
    .kind = "pjrt",
    .flags = TP_DEVICE_THREAD_SAFE,
    .options = kOptions,
    .options_add_devices = true,
    .count_devices = [](int32_t*) { return NeedsLibrary(); },
    .open = Open};

}  // namespace
}  // namespace tp::tpu

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  tp::api = runtime;
  *plugin = &tp::tpu::kPlugin;
  return nullptr;
}
