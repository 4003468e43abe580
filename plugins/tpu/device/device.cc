#include "plugins/tpu/device/device.h"

#include <fmt/format.h>

#include <memory>
#include <string_view>
#include <utility>

#include "plugins/tpu/device/buffer.h"
#include "plugins/tpu/device/collective.h"
#include "plugins/tpu/device/executable.h"
#include "tensorplug/plugin.hpp"

namespace tp::tpu {
namespace {

// What XLA's generated code takes for granted of every buffer.
constexpr uintptr_t kCpuAlignment = 64;
constexpr uintptr_t kGpuAlignment = 16;

constexpr TpHooks kHooks = HooksOf<ChipDevice>();
// For memory that is tiled, or that no other library can address.
constexpr TpHooks kHooksWithoutDlpack = [] {
  TpHooks hooks = kHooks;
  hooks.import_dlpack = nullptr;
  hooks.export_dlpack = nullptr;
  return hooks;
}();

}  // namespace

void ChipDevice::Open(TpDevice& device, Chip& chip, const char* precision) {
  device.state = new ChipDevice(device, chip, precision);
}

// TpDevice.stream stays 0, the default stream: see CudaStreams.
ChipDevice::ChipDevice(TpDevice& device, Chip& chip, const char* precision)
    : device_(device), chip_(chip), target_(chip.client.platform, precision) {
  device.flags |= TP_DEVICE_ALL_COLLECTIVES;
  device.dtypes = target_.dtypes.data();
  device.num_dtypes = target_.dtypes.size();
  const bool on_host = chip.client.platform == "cpu";
  if (on_host) device.dl_device = {kDLCPU, 0};
  if (chip.gpu >= 0) device.dl_device = {kDLCUDA, chip.gpu};
  device.hooks = on_host || chip.streams ? &kHooks : &kHooksWithoutDlpack;
}

ChipDevice::~ChipDevice() {
  api->error_free(Guard([&] { Wait(nullptr, nullptr); }));
}

void ChipDevice::CopyToDevice(const TpContext*, const void* host,
                              TpTensor* result) {
  result->payload = Buffer::Upload(chip_, host, *result).release();
}

void ChipDevice::CopyFromDevice(const TpContext* context,
                                const TpTensor* tensor, void* host) {
  Buffer::Of(*tensor).Download(context, *tensor, host);
}

void ChipDevice::Deallocate(void* payload) {
  delete static_cast<Buffer*>(payload);
}

void ChipDevice::Summarize(const TpContext* context, const TpTensor* tensor,
                           TpSink sink) {
  Check(api->print(context, tensor, TP_PRINT_VALUES, sink));
  const std::string place = fmt::format(
      " on {} chip {} ({})", chip_.client.platform, chip_.id, chip_.kind);
  sink.write(sink.state, place.c_str());
}

void ChipDevice::Wait(const TpContext* context, const TpTensor* tensor) {
  if (tensor != nullptr) return Buffer::Of(*tensor).Wait(context);
  Storage::ReleaseParked(chip_);
  chip_.backlog.Drain(context);
}

bool ChipDevice::CopyFromPeer(const TpContext* context, const TpTensor* source,
                              TpTensor* result) {
  // A topology is of our kind too, but has no chips to copy between.
  if (std::string_view(source->device->kind) != device_.kind ||
      source->device->hooks->copy_from_peer == nullptr) {
    return false;
  }
  Buffer& buffer = Buffer::Of(*source);
  if (&buffer.chip().client != &chip_.client || &buffer.chip() == &chip_) {
    return false;
  }
  result->payload = buffer.CopyTo(context, *source, chip_).release();
  return true;
}

bool ChipDevice::ImportDlpack(const TpContext* context,
                              DLManagedTensorVersioned* managed,
                              TpTensor* result) {
  Managed owner(managed);
  if (tp_num_elements(result) == 0) {
    CopyToDevice(context, nullptr, result);
    return true;
  }
  const uintptr_t address =
      reinterpret_cast<uintptr_t>(managed->dl_tensor.data) +
      managed->dl_tensor.byte_offset;
  if (address % (chip_.streams ? kGpuAlignment : kCpuAlignment) != 0) {
    return false;
  }
  result->payload = Buffer::Import(chip_, std::move(owner)).release();
  return true;
}

void ChipDevice::ExportDlpack(const TpContext* context, const TpTensor* tensor,
                              intptr_t stream, DLTensor* result) {
  result->data = Buffer::Of(*tensor).Export(context, *tensor, stream);
  result->byte_offset = 0;
}

void ChipDevice::Supports(const TpCall* call) { CheckLowers(*call, target_); }

void ChipDevice::Compile(const TpContext*, const TpProgram* program,
                         TpExecutable* result) {
  Install(std::make_unique<Executable>(chip_, *program, target_), result);
}

bool ChipDevice::Collective(const TpContext* context, const TpCall* call) {
  for (size_t i = 0; i < call->num_inputs; ++i) {
    if (call->inputs[i]->device->hooks->collective == nullptr) return false;
  }
  return RunCollective(context, *call);
}

void ChipDevice::Memory(TpMemory* memory) {
  const auto figures =
      chip_.library.Try(pjrt::Device_MemoryStats{chip_.device});
  if (figures) memory->in_use = figures->bytes_in_use;
  if (chip_.limit) memory->limit = *chip_.limit;
}

}  // namespace tp::tpu
