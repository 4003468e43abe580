#include "plugins/tpu/device.h"

#include <fmt/format.h>

#include <memory>
#include <string_view>
#include <utility>

#include "plugins/tpu/buffer.h"
#include "plugins/tpu/executable.h"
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

void ChipDevice::Open(TpDevice& device, Client& client, const char* precision) {
  CheckOrdinal(device.ordinal, client.chips.size(), client.library.path());
  device.state =
      new ChipDevice(device, client.chips[device.ordinal], precision);
}

ChipDevice::ChipDevice(TpDevice& device, Chip& chip, const char* precision)
    : device_(device),
      chip_(chip),
      target_(chip.client.platform == "tpu", precision) {
  const Library& library = chip.library;
  const std::string& platform = chip.client.platform;
  device.dtypes = target_.dtypes.data();
  device.num_dtypes = target_.dtypes.size();
  if (platform == "cpu") {
    device.dl_device = {kDLCPU, 0};
  } else if (platform == "cuda") {
    const auto place = library.Call(pjrt::Device_LocalHardwareId{chip.device});
    device.dl_device = {kDLCUDA, place.local_hardware_id};
    streams_ = reinterpret_cast<const pjrt::Stream_Extension*>(
        library.Extension(pjrt::Extension_Type_Stream));
  }
  if (streams_ != nullptr) {
    pjrt::Get_Stream_For_External_Ready_Events_Args args = {sizeof args,
                                                            chip.device};
    library.Check(streams_->get_stream(&args));
    device.stream = args.stream;
  }
  const bool shares = platform == "cpu" || streams_ != nullptr;
  device.hooks = shares ? &kHooks : &kHooksWithoutDlpack;
}

ChipDevice::~ChipDevice() {
  api->error_free(Guard([&] { chip_.backlog.Drain(); }));
}

void ChipDevice::CopyToDevice(const TpContext*, const void* host,
                              TpTensor* result) {
  result->payload = Buffer::Upload(chip_, host, *result).release();
}

void ChipDevice::CopyFromDevice(const TpContext*, const TpTensor* tensor,
                                void* host) {
  Buffer::Of(*tensor).Download(*tensor, host);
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

void ChipDevice::Wait(const TpContext*, const TpTensor* tensor) {
  if (tensor == nullptr) return chip_.backlog.Drain();
  Buffer::Of(*tensor).Wait();
}

bool ChipDevice::CopyFromPeer(const TpContext*, const TpTensor* source,
                              TpTensor* result) {
  // A topology is of our kind too, but has no chips to copy between.
  if (std::string_view(source->device->kind) != device_.kind ||
      source->device->hooks->copy_from_peer == nullptr) {
    return false;
  }
  const Buffer& buffer = Buffer::Of(*source);
  if (&buffer.chip().client != &chip_.client || &buffer.chip() == &chip_) {
    return false;
  }
  result->payload = buffer.CopyTo(chip_).release();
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
  if (address % (streams_ != nullptr ? kGpuAlignment : kCpuAlignment) != 0) {
    return false;
  }
  result->payload =
      Buffer::View(chip_, std::move(owner), device_.stream).release();
  return true;
}

void ChipDevice::ExportDlpack(const TpContext*, const TpTensor* tensor,
                              intptr_t stream, DLTensor* result) {
  Buffer& buffer = Buffer::Of(*tensor);
  if (streams_ == nullptr) {
    buffer.Wait();
  } else {
    buffer.checks().Resolve();
    if (stream != -1) {
      pjrt::Wait_Until_Buffer_Ready_On_Stream_Args args = {sizeof args, stream,
                                                           buffer.handle()};
      chip_.library.Check(streams_->wait_stream(&args));
    }
  }
  result->data = buffer.Pin();
  result->byte_offset = 0;
}

void ChipDevice::Supports(const TpCall* call) { CheckLowers(*call, target_); }

void ChipDevice::Compile(const TpContext*, const TpProgram* program,
                         TpExecutable* result) {
  Install(std::make_unique<Executable>(chip_, *program, target_), result);
}

bool ChipDevice::Collective(const TpContext*, const TpCall* call) {
  for (size_t i = 0; i < call->num_inputs; ++i) {
    if (call->inputs[i]->device->hooks->collective == nullptr) return false;
  }
  return AllReduce(*call);
}

void ChipDevice::Memory(TpMemory* memory) {
  const auto figures =
      chip_.library.Try(pjrt::Device_MemoryStats{chip_.device});
  if (!figures) return;
  memory->in_use = figures->bytes_in_use;
  if (figures->bytes_limit_is_set) memory->limit = figures->bytes_limit;
}

}  // namespace tp::tpu
