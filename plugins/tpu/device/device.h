// A chip as a tensorplug device. The methods are the hooks of plugin.h.

#pragma once

#include "plugins/tpu/client/client.h"
#include "plugins/tpu/lowering/lower.h"
#include "tensorplug/plugin.h"

namespace tp::tpu {

class ChipDevice {
 public:
  static void Open(TpDevice& device, Chip& chip, const char* precision);
  ~ChipDevice();

  void CopyToDevice(const TpContext*, const void* host, TpTensor* result);
  void CopyFromDevice(const TpContext*, const TpTensor* tensor, void* host);
  void Deallocate(void* payload);
  void Summarize(const TpContext* context, const TpTensor* tensor, TpSink sink);
  void Wait(const TpContext*, const TpTensor* tensor);
  bool CopyFromPeer(const TpContext*, const TpTensor* source, TpTensor* result);
  bool ImportDlpack(const TpContext*, DLManagedTensorVersioned* managed,
                    TpTensor* result);
  void ExportDlpack(const TpContext*, const TpTensor* tensor, intptr_t stream,
                    DLTensor* result);
  void Supports(const TpCall* call);
  void Compile(const TpContext*, const TpProgram* program,
               TpExecutable* result);
  bool Collective(const TpContext*, const TpCall* call);
  void Memory(TpMemory* memory);

 private:
  ChipDevice(TpDevice& device, Chip& chip, const char* precision);

  const TpDevice& device_;
  Chip& chip_;
  const Target target_;
};

// The table of a kind whose `open` makes ChipDevices.
constexpr TpPlugin ChipPlugin(const char* kind, const char* const* options,
                              TpError* (*count)(int32_t*),
                              TpError* (*open)(TpDevice*)) {
  return {.struct_size = sizeof(TpPlugin),
          .abi_version = TP_ABI_VERSION,
          .kind = kind,
          .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_ATOMIC_RUNS |
                   TP_DEVICE_FLUSHES_SUBNORMALS,
          .options = options,
          .options_add_devices = true,
          .count_devices = count,
          .open = open};
}

}  // namespace tp::tpu
