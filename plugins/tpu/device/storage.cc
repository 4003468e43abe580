#include "plugins/tpu/device/storage.h"

#include <array>
#include <utility>

#include "plugins/tpu/lowering/dtypes.h"
#include "tensorplug/plugin.hpp"

namespace tp::tpu {

pjrt::Framed<pjrt::Buffer_MemoryLayout> RowMajor(size_t rank) {
  static constexpr auto kCountdown = [] {
    std::array<int64_t, TP_MAX_RANK> axes{};
    for (size_t i = 0; i < axes.size(); ++i) axes[i] = axes.size() - 1 - i;
    return axes;
  }();
  return {.fields = {{.struct_size = sizeof(pjrt::Buffer_MemoryLayout_Tiled),
                      .minor_to_major = kCountdown.data() + TP_MAX_RANK - rank,
                      .minor_to_major_size = rank}}};
}

Owned<pjrt::Buffer> ViewOf(Chip& chip, void* address, DLDataType dtype,
                           Ints shape) {
  if (chip.streams) chip.streams->FollowDefault();
  auto layout = RowMajor(shape.size());
  const auto view = chip.library.Call(pjrt::Client_CreateViewOfDeviceBuffer{
      .client = chip.client.handle,
      .device_buffer_ptr = address,
      .dims = shape.data(),
      .num_dims = shape.size(),
      .element_type = Describe(dtype).pjrt,
      .layout = &layout,
      .device = chip.device,
      // This callback cannot be used to free the memory. It may come before the
      // last read, and may or may not come if the call fails.
      .on_delete_callback = [](void*, void*) {},
      .stream = chip.streams ? chip.streams->for_imports() : 0,
      .memory = chip.memory});
  return chip.library.Own(view.buffer);
}

Event ReadyEvent(const Library& library, pjrt::Buffer* buffer) {
  return library.Own(library.Call(pjrt::Buffer_ReadyEvent{buffer}).event);
}

Storage::Storage(Owned<pjrt::Buffer> handle, AxisSet padded)
    : handle_(std::move(handle)), padded_(padded) {}

Storage::Storage(Chip& chip, Managed import)
    : import_(std::move(import)),
      address_(static_cast<char*>(import_->dl_tensor.data) +
               import_->dl_tensor.byte_offset),
      handle_(ViewOf(chip, address_, import_->dl_tensor.dtype,
                     Ints(import_->dl_tensor.shape, import_->dl_tensor.ndim))) {
}

void* Storage::Share(Chip& chip, intptr_t stream) {
  const std::lock_guard lock(mutex_);
  used_on_other_streams_ |= stream != CudaStreams::kDefault;
  if (!exported_) {
    // Later views of this memory must not be ready before it is.
    if (chip.streams) {
      chip.streams->MakeWait(chip.streams->for_imports(), handle());
    }
    chip.library.Call(pjrt::Buffer_IncreaseExternalReferenceCount{handle()});
    exported_ = true;
  }
  address_ =
      chip.library.Call(pjrt::Buffer_OpaqueDeviceMemoryDataPointer{handle()})
          .device_memory_ptr;
  return address_;
}

void Storage::Unshare() {
  if (!std::exchange(exported_, false)) return;
  LibraryOf(handle_).Try(pjrt::Buffer_DecreaseExternalReferenceCount{handle()});
  if (import_ == nullptr) address_ = nullptr;
}

void Storage::Release(Chip& chip, std::shared_ptr<Storage> storage) noexcept {
  if (!chip.streams || !storage->exported_ || storage->address() == nullptr) {
    return;
  }
  // This fails only if the host's memory has run out, and nobody can be told.
  api->error_free(Guard([&] {
    const std::lock_guard lock(chip.parked_mutex);
    chip.parked.push_back(std::move(storage));
  }));
  ReleaseParked(chip);
}

void Storage::ReleaseParked(Chip& chip) noexcept {
  std::vector<std::shared_ptr<void>> parked;
  {
    const std::lock_guard lock(chip.parked_mutex);
    parked.swap(chip.parked);
  }
  // With no lock, since freeing an import runs the code of its producer.
  api->error_free(Guard([&] {
    for (; !parked.empty(); parked.pop_back()) {
      KeepForConsumers(chip, std::static_pointer_cast<Storage>(parked.back()));
    }
  }));
  api->error_free(Guard([&] {
    const std::lock_guard lock(chip.parked_mutex);
    parked.swap(chip.parked);
    chip.parked.insert(chip.parked.end(), parked.begin(), parked.end());
  }));
}

void Storage::KeepForConsumers(Chip& chip,
                               const std::shared_ptr<Storage>& storage) {
  // A consumer's stream may have been destroyed by now, so this waits for all
  // the streams instead of naming that one.
  if (chip.streams && storage->used_on_other_streams_) {
    chip.streams->FollowAll();
  }
  const auto marker = ViewOf(chip, storage->address(), kDtypeOf<uint8_t>, {});
  Event passed = ReadyEvent(chip.library, marker.get());
  KeepUntilEnd(passed, storage);
  chip.backlog.Add(std::make_shared<Work>(std::move(passed)));
}

}  // namespace tp::tpu
