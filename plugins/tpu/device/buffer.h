// The payload of a tensor, and the ways into and out of one.

#pragma once

#include <memory>
#include <mutex>

#include "plugins/tpu/device/storage.h"
#include "tensorplug/runtime.h"

namespace tp::tpu {

// A tensor's elements on one chip, which may still be on their way. Making one
// does not block. A failure of the work that computes it is thrown by whatever
// waits for it. `type` is always the tensor whose payload this is.
class Buffer {
 public:
  Buffer(Chip& chip, std::shared_ptr<Storage> storage,
         PendingChecks checks = {});
  ~Buffer() { Storage::Release(chip_, std::move(storage_)); }

  static Buffer& Of(const TpTensor& tensor) {
    return *static_cast<Buffer*>(tensor.payload);
  }

  // These three return before the data is there.
  static std::unique_ptr<Buffer> Upload(Chip& chip, const void* host,
                                        const TpTensor& type);
  static std::unique_ptr<Buffer> Import(Chip& chip, Managed managed);
  std::unique_ptr<Buffer> CopyTo(const TpContext* context, const TpTensor& type,
                                 Chip& other);

  // These two block.
  void Download(const TpContext* context, const TpTensor& type, void* host);
  void Wait(const TpContext* context);

  // Returns the address of the dense elements. `stream` is as in TpExport. With
  // no streams, it blocks until they are there.
  void* Export(const TpContext* context, const TpTensor& type, intptr_t stream);

  // The storage, which may be padded.
  std::shared_ptr<Storage> Current();
  // The storage without padding. Any padding is trimmed off, and stays off.
  std::shared_ptr<Storage> Exact(const TpTensor& type);
  // For a buffer whose storage was donated: takes one with the same elements.
  void Restore(std::shared_ptr<Storage> storage);

  Chip& chip() const { return chip_; }
  const PendingChecks& checks() const { return checks_; }

 private:
  Chip& chip_;
  const PendingChecks checks_;
  std::mutex mutex_;
  std::shared_ptr<Storage> storage_;  // Guarded by mutex_.
};

}  // namespace tp::tpu
