// The `cuda` kind: NVIDIA's GPUs, through XLA's library for them.

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "plugins/tpu/client/cuda_driver.h"
#include "plugins/tpu/device/device.h"
#include "plugins/tpu/lowering/stablehlo.h"
#include "support/ranks.h"
#include "tensorplug/plugin.hpp"

namespace tp::tpu {
namespace {

enum { kClientOptions, kPrecision };
constexpr const char* kOptions[] = {"options", "precision", nullptr};
constexpr const char* kVisible = "visible_devices";

// The GPUs of this process. The ranks of a job divide a host's GPUs among them,
// and share GPUs if there are more ranks than GPUs.
std::vector<int64_t> OwnGpus() {
  const int gpus = CudaDriver::Get().gpus;
  const auto [rank, ranks] = support::LocalRank();
  const int share = std::max(gpus / ranks, 1);
  return Axes(share, rank * share % gpus);
}

const Library& LoadXla() {
  // Or else XLA prints a line for each kernel that it tries. JAX does the same.
  setenv("TF_CPP_MIN_LOG_LEVEL", "1", /*replace=*/0);
  return LoadNamedBy("TENSORPLUG_CUDA_LIBRARY", "xla_cuda_plugin.so",
                     "tensorplug[cuda]");
}

TpError* Count(int32_t* count) {
  return Guard([&] {
    *count = std::ssize(OwnGpus());
    LoadXla();
  });
}

TpError* Open(TpDevice* device) {
  return Guard([&] {
    const char* precision = ParsePrecision(device->options[kPrecision]);
    ClientOptions options = ParseClientOptions(device->options[kClientOptions]);
    // XLA takes memory on each GPU that it can see.
    options.emplace(kVisible, absl::StrJoin(OwnGpus(), ","));
    const std::vector<int64_t> gpus = ParseList(kVisible, options[kVisible]);
    CheckOrdinal(device->ordinal, gpus.size(), "this process");

    const Library& library = LoadXla();
    Client& client = Client::Of(library, options);
    CheckPlatform(library, client.platform, "cuda");
    // If JAX started the library first, the client may have JAX's GPUs.
    const int64_t gpu = gpus[device->ordinal];
    const auto chip = std::ranges::find(client.chips, gpu, &Chip::gpu);
    if (chip == client.chips.end()) {
      throw Error(TP_UNAVAILABLE,
                  "XLA does not offer GPU " + std::to_string(gpu));
    }
    ChipDevice::Open(*device, *chip, precision);
  });
}

constexpr TpPlugin kPlugin = ChipPlugin("cuda", kOptions, Count, Open);

}  // namespace
}  // namespace tp::tpu

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  tp::api = runtime;
  *plugin = &tp::tpu::kPlugin;
  return nullptr;
}
