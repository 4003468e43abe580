#include "plugins/tpu/buffer.h"

#include <array>
#include <utility>

#include "plugins/tpu/dtypes.h"

namespace tp::tpu {
namespace {

// Left to itself, a library may choose any order of the axes.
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

}  // namespace

Buffer::Buffer(Chip& chip, Owned<pjrt::Buffer> handle, PendingChecks checks)
    : chip_(chip), handle_(std::move(handle)), checks_(std::move(checks)) {}

std::unique_ptr<Buffer> Buffer::Pending(Chip& chip, pjrt::Buffer* handle,
                                        PendingChecks checks) {
  auto buffer = std::make_unique<Buffer>(chip, chip.library.Own(handle),
                                         std::move(checks));
  chip.backlog.Add(std::make_shared<Work>(buffer->Ready()));
  return buffer;
}

std::unique_ptr<Buffer> Buffer::Upload(Chip& chip, const void* host,
                                       const TpTensor& type) {
  static constexpr std::max_align_t kNothing{};
  const auto upload = chip.library.Call(pjrt::Client_BufferFromHostBuffer{
      .client = chip.client.handle,
      .data = host != nullptr ? host : &kNothing,
      .type = Describe(type.dtype).pjrt,
      .dims = type.shape,
      .num_dims = static_cast<size_t>(type.rank),
      .host_buffer_semantics =
          pjrt::HostBufferSemantics_kImmutableOnlyDuringCall,
      .device = chip.device});
  const auto unused = chip.library.Own(upload.done_with_host_buffer);
  return Pending(chip, upload.buffer);
}

std::unique_ptr<Buffer> Buffer::View(Chip& chip, Managed managed,
                                     intptr_t stream) {
  const DLTensor& source = managed->dl_tensor;
  auto layout = RowMajor(source.ndim);
  // A library that fails does not call back.
  const auto view = chip.library.Call(pjrt::Client_CreateViewOfDeviceBuffer{
      .client = chip.client.handle,
      .device_buffer_ptr = static_cast<char*>(source.data) + source.byte_offset,
      .dims = source.shape,
      .num_dims = static_cast<size_t>(source.ndim),
      .element_type = Describe(source.dtype).pjrt,
      .layout = &layout,
      .device = chip.device,
      .on_delete_callback =
          [](void*, void* owner) {
            ManagedDeleter()(static_cast<DLManagedTensorVersioned*>(owner));
          },
      .on_delete_callback_arg = managed.get(),
      .stream = stream,
      .memory = chip.memory});
  managed.release();  // NOLINT(bugprone-unused-return-value)
  std::unique_ptr<Buffer> buffer = Pending(chip, view.buffer);
  buffer->is_view_ = true;
  return buffer;
}

std::unique_ptr<Buffer> Buffer::CopyTo(Chip& other) const {
  PendingChecks checks;
  checks.Inherit(checks_);
  const auto copy =
      chip_.library.Call(pjrt::Buffer_CopyToMemory{handle(), other.memory});
  return Pending(other, copy.dst_buffer, std::move(checks));
}

void Buffer::Download(const TpTensor& type, void* host) const {
  if (tp_num_bytes(&type) == 0) return Wait();
  checks_.Resolve();
  const Library& library = chip_.library;
  auto layout = RowMajor(type.rank);
  const auto read = library.Call(
      pjrt::Buffer_ToHostBuffer{handle(), &layout, host, tp_num_bytes(&type)});
  library.Await(library.Own(read.event));
}

void Buffer::Wait() const {
  checks_.Resolve();
  Await();
}

void* Buffer::Pin() {
  const Library& library = chip_.library;
  const std::lock_guard lock(pinning_);
  if (!pinned_) {
    library.Call(pjrt::Buffer_IncreaseExternalReferenceCount{handle()});
    pinned_ = true;
  }
  return library.Call(pjrt::Buffer_OpaqueDeviceMemoryDataPointer{handle()})
      .device_memory_ptr;
}

void Buffer::Unpin() {
  if (std::exchange(pinned_, false)) {
    chip_.library.Try(pjrt::Buffer_DecreaseExternalReferenceCount{handle()});
  }
}

Owned<pjrt::Event> Buffer::Ready() const {
  const Library& library = chip_.library;
  return library.Own(library.Call(pjrt::Buffer_ReadyEvent{handle()}).event);
}

}  // namespace tp::tpu
