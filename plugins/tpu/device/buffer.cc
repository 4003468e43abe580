#include "plugins/tpu/device/buffer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "plugins/tpu/device/inputs.h"

namespace tp::tpu {
namespace {

// Dense row-major elements in host memory.
template <typename Byte>
struct Block {
  Block Row(int64_t i) const {
    const size_t row_bytes = bytes / shape[0];
    return {data + i * row_bytes, row_bytes, shape.subspan(1)};
  }

  Byte* data;
  size_t bytes;
  Ints shape;
};

// Copies the elements that both blocks have, which differ only by padding.
void CopyCommon(const Block<const char>& from, const Block<char>& to) {
  if (std::ranges::equal(from.shape.subspan(1), to.shape.subspan(1))) {
    std::memcpy(to.data, from.data, std::min(from.bytes, to.bytes));
    return;
  }
  for (int64_t i = 0; i < std::min(from.shape[0], to.shape[0]); ++i) {
    CopyCommon(from.Row(i), to.Row(i));
  }
}

// Room on the host for a tensor with its padding.
struct Staging {
  Staging(const TpTensor& type, const AxisSet& padded)
      : shape(Padded(ShapeOf(type), padded)),
        bytes(padded.any()
                  ? Type{type.dtype, shape}.size() * type.dtype.bits / 8
                  : 0) {}

  Shape shape;
  std::vector<char> bytes;  // Empty without padding, which needs no staging.
};

// Makes the Buffer for a transfer that has been queued, and adds the transfer
// to the backlog so that `synchronize` waits for it.
std::unique_ptr<Buffer> Transferred(Chip& chip,
                                    std::shared_ptr<Storage> storage,
                                    PendingChecks checks = {}) {
  chip.backlog.Add(
      std::make_shared<Work>(ReadyEvent(chip.library, storage->handle())));
  return std::make_unique<Buffer>(chip, std::move(storage), std::move(checks));
}

}  // namespace

Buffer::Buffer(Chip& chip, std::shared_ptr<Storage> storage,
               PendingChecks checks)
    : chip_(chip), checks_(std::move(checks)), storage_(std::move(storage)) {}

std::unique_ptr<Buffer> Buffer::Upload(Chip& chip, const void* host,
                                       const TpTensor& type) {
  // XLA would first wait ten seconds for memory to be freed.
  if (chip.limit && std::cmp_greater(tp_num_bytes(&type), *chip.limit)) {
    throw Error(
        TP_RESOURCE_EXHAUSTED,
        fmt::format(
            "out of memory: the tensor takes {} bytes, and the device has {}",
            tp_num_bytes(&type), *chip.limit));
  }
  AxisSet padded = chip.client.growth.Note("upload", type.dtype, ShapeOf(type));
  if (!IsWorthPadding(type.dtype, ShapeOf(type), padded)) padded.reset();
  Staging staging(type, padded);
  if (padded.any()) {
    CopyCommon(
        {static_cast<const char*>(host), tp_num_bytes(&type), ShapeOf(type)},
        {staging.bytes.data(), staging.bytes.size(), staging.shape});
    host = staging.bytes.data();
  }
  return Transferred(chip,
                     std::make_shared<Storage>(
                         chip.Upload(host, type.dtype, staging.shape), padded));
}

std::unique_ptr<Buffer> Buffer::Import(Chip& chip, Managed managed) {
  return Transferred(chip, std::make_shared<Storage>(chip, std::move(managed)));
}

std::unique_ptr<Buffer> Buffer::CopyTo(const TpContext* context,
                                       const TpTensor& type, Chip& other) {
  const Library& library = chip_.library;
  const std::shared_ptr<Storage> source = Current();
  Inputs inputs(chip_);
  inputs.Add(type, source);
  auto handle = library.Own(
      library.Call(pjrt::Buffer_CopyToMemory{inputs.handles()[0], other.memory})
          .dst_buffer);
  inputs.Queued(context, other, handle.get());
  return Transferred(
      other, std::make_shared<Storage>(std::move(handle), source->padded()),
      inputs.checks());
}

void Buffer::Download(const TpContext* context, const TpTensor& type,
                      void* host) {
  if (tp_num_bytes(&type) == 0) return Wait(context);
  checks_.Resolve(context);
  const Library& library = chip_.library;
  const std::shared_ptr<Storage> source = Current();
  Inputs inputs(chip_);
  inputs.Add(type, source);
  // The copy writes to the caller's memory, so it cannot be given up. The wait
  // that may be long therefore comes first.
  WaitForEnd(context, ReadyEvent(library, inputs.handles()[0]));

  Staging staging(type, source->padded());
  const bool padded = source->padded().any();
  auto layout = RowMajor(type.rank);
  const auto read = library.Call(pjrt::Buffer_ToHostBuffer{
      inputs.handles()[0], &layout, padded ? staging.bytes.data() : host,
      padded ? staging.bytes.size() : tp_num_bytes(&type)});
  Await(nullptr, library.Own(read.event));
  if (!padded) return;
  CopyCommon({staging.bytes.data(), staging.bytes.size(), staging.shape},
             {static_cast<char*>(host), tp_num_bytes(&type), ShapeOf(type)});
}

void Buffer::Wait(const TpContext* context) {
  checks_.Resolve(context);
  Await(context, ReadyEvent(chip_.library, Current()->handle()));
}

void* Buffer::Export(const TpContext* context, const TpTensor& type,
                     intptr_t stream) {
  const std::shared_ptr<Storage> storage = Exact(type);
  if (stream == 0) stream = CudaStreams::kDefault;
  if (!chip_.streams) {
    Wait(context);
  } else {
    checks_.Resolve(context);
    if (stream != -1) {
      Inputs inputs(chip_);
      inputs.Add(type, storage);
      chip_.streams->MakeWait(stream, inputs.handles()[0]);
    }
  }
  return storage->Share(chip_, stream);
}

std::shared_ptr<Storage> Buffer::Current() {
  const std::lock_guard lock(mutex_);
  return storage_;
}

std::shared_ptr<Storage> Buffer::Exact(const TpTensor& type) {
  const std::lock_guard lock(mutex_);
  if (storage_->padded().none()) return storage_;
  const Loaded trim = chip_.client.compiler.Compile(
      LowerTrim(type.dtype, ShapeOf(type), storage_->padded()));
  pjrt::Buffer* const padded = storage_->handle();
  storage_ =
      std::make_shared<Storage>(std::move(chip_.Run(trim, {&padded, 1}, 1)[0]));
  return storage_;
}

void Buffer::Restore(std::shared_ptr<Storage> storage) {
  const std::lock_guard lock(mutex_);
  storage_ = std::move(storage);
}

}  // namespace tp::tpu
