#include "plugins/tpu/client/chip.h"

#include <cstddef>
#include <utility>

#include "plugins/tpu/client/client.h"
#include "plugins/tpu/lowering/dtypes.h"

namespace tp::tpu {

Chip::Chip(Client& client, pjrt::Device* device)
    : client(client),
      library(client.library),
      device(device),
      memory(library.Call(pjrt::Device_DefaultMemory{device}).memory) {
  pjrt::DeviceDescription* description =
      library.Call(pjrt::Device_GetDescription{device}).device_description;
  id = library.Call(pjrt::DeviceDescription_Id{description}).id;
  kind = library.KindOf(description);
  const auto figures = library.Try(pjrt::Device_MemoryStats{device});
  if (figures && figures->bytes_limit_is_set) limit = figures->bytes_limit;
  if (client.platform != "cuda") return;
  gpu = library.Call(pjrt::Device_LocalHardwareId{device}).local_hardware_id;
  if (const auto* extension = library.Extension(pjrt::Extension_Type_Stream)) {
    streams.emplace(library,
                    *reinterpret_cast<const pjrt::Stream_Extension*>(extension),
                    device, gpu);
  }
}

Owned<pjrt::Buffer> Chip::Upload(const void* host, DLDataType dtype,
                                 Ints shape) {
  static constexpr std::max_align_t kNothing{};
  const auto upload = library.Call(pjrt::Client_BufferFromHostBuffer{
      .client = client.handle,
      .data = host != nullptr ? host : &kNothing,
      .type = Describe(dtype).pjrt,
      .dims = shape.data(),
      .num_dims = shape.size(),
      .host_buffer_semantics =
          pjrt::HostBufferSemantics_kImmutableOnlyDuringCall,
      .device = device});
  const auto unused = library.Own(upload.done_with_host_buffer);
  return library.Own(upload.buffer);
}

std::vector<Owned<pjrt::Buffer>> Chip::Run(
    const Loaded& executable, std::span<pjrt::Buffer* const> arguments,
    size_t num_results, Ints kept) {
  // Sized before the call, since a failure to allocate after it would leak.
  std::vector<pjrt::Buffer*> outputs(num_results);
  std::vector<Owned<pjrt::Buffer>> results(num_results);
  pjrt::Buffer* const* input_list = arguments.data();
  pjrt::Buffer** output_list = outputs.data();
  pjrt::Framed<pjrt::ExecuteOptions> options = {
      .fields = {.non_donatable_input_indices = kept.data(),
                 .num_non_donatable_input_indices = kept.size()}};
  pjrt::Event* event = nullptr;
  library.Call(pjrt::LoadedExecutable_Execute{.executable = executable.get(),
                                              .options = &options,
                                              .argument_lists = &input_list,
                                              .num_devices = 1,
                                              .num_args = arguments.size(),
                                              .output_lists = &output_list,
                                              .device_complete_events = &event,
                                              .execute_device = device});
  for (size_t i = 0; i < num_results; ++i) results[i] = library.Own(outputs[i]);
  backlog.Add(std::make_shared<Work>(library.Own(event)));
  return results;
}

}  // namespace tp::tpu
