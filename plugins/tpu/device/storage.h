// A PJRT buffer, and who else can see its memory.

#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "plugins/tpu/client/client.h"
#include "plugins/tpu/client/event.h"

namespace tp::tpu {

struct ManagedDeleter {
  void operator()(DLManagedTensorVersioned* managed) const {
    managed->deleter(managed);
  }
};
using Managed = std::unique_ptr<DLManagedTensorVersioned, ManagedDeleter>;

// The row-major layout. Without one, a library may choose any order of the
// axes.
pjrt::Framed<pjrt::Buffer_MemoryLayout> RowMajor(size_t rank);

// A PJRT buffer over memory that it does not own. On a GPU, it is ready once
// the work that is now queued on the default stream is done.
Owned<pjrt::Buffer> ViewOf(Chip& chip, void* address, DLDataType dtype,
                           Ints shape);

Event ReadyEvent(const Library& library, pjrt::Buffer* buffer);

// The memory of a tensor. It is *shared* if another library can read and write
// it: because it was imported, or has been exported. Queued work keeps shared
// storage alive (see Inputs), since XLA's GPU client does not.
class Storage {
 public:
  explicit Storage(Owned<pjrt::Buffer> handle, AxisSet padded = {});
  Storage(Chip& chip, Managed import);
  ~Storage() { Unshare(); }

  // Returns the address, which stays valid until Unshare. On a GPU, `stream` is
  // where the consumer will work.
  void* Share(Chip& chip, intptr_t stream);
  // Only a sole owner may call this. Imported memory stays shared.
  void Unshare();

  // Drops a reference to `storage`. On a GPU, consumers release exported memory
  // without waiting for the work that they have queued on it, so the memory is
  // kept until that work is done. CUDA cannot wait for that work while any
  // stream is capturing a graph. The storage then stays parked on the chip
  // until a later ReleaseParked.
  static void Release(Chip& chip, std::shared_ptr<Storage> storage) noexcept;
  static void ReleaseParked(Chip& chip) noexcept;

  pjrt::Buffer* handle() const { return handle_.get(); }
  const AxisSet& padded() const { return padded_; }
  // Null unless it is shared.
  void* address() const { return address_; }

 private:
  static void KeepForConsumers(Chip& chip,
                               const std::shared_ptr<Storage>& storage);

  const Managed import_;  // Declared first, so that it outlives its view.
  std::atomic<void*> address_ = nullptr;
  const Owned<pjrt::Buffer> handle_;
  const AxisSet padded_;

  std::mutex mutex_;  // Guards the rest.
  bool exported_ = false;
  // Whether a consumer works on a stream other than the default one.
  bool used_on_other_streams_ = false;
};

}  // namespace tp::tpu
