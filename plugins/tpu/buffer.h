// The payload of a tensor: a PJRT buffer, and the ways into and out of one.

#ifndef TENSORPLUG_PLUGINS_TPU_BUFFER_H_
#define TENSORPLUG_PLUGINS_TPU_BUFFER_H_

#include <memory>
#include <mutex>

#include "plugins/tpu/client.h"
#include "tensorplug/runtime.h"

namespace tp::tpu {

struct ManagedDeleter {
  void operator()(DLManagedTensorVersioned* managed) const {
    managed->deleter(managed);
  }
};
using Managed = std::unique_ptr<DLManagedTensorVersioned, ManagedDeleter>;

// A PJRT buffer on one chip, whose contents may still be on their way. Making
// one does not block. A failure of the work that computes it is thrown by
// Download and Wait.
class Buffer {
 public:
  Buffer(Chip& chip, Owned<pjrt::Buffer> handle, PendingChecks checks = {});
  ~Buffer() { Unpin(); }

  static Buffer& Of(const TpTensor& tensor) {
    return *static_cast<Buffer*>(tensor.payload);
  }

  // These three return before the data is there.
  static std::unique_ptr<Buffer> Upload(Chip& chip, const void* host,
                                        const TpTensor& type);
  // Wraps another library's memory, which is ready once the work now queued on
  // `stream`, if any, is done.
  static std::unique_ptr<Buffer> View(Chip& chip, Managed managed,
                                      intptr_t stream);
  std::unique_ptr<Buffer> CopyTo(Chip& other) const;

  void Download(const TpTensor& type, void* host) const;
  // Both block until the data is there. Wait also throws the error of a failed
  // check.
  void Await() const { chip_.library.Await(Ready()); }
  void Wait() const;

  // Pin returns the buffer's address, which stays valid until Unpin. Only the
  // buffer's sole owner may call Unpin.
  void* Pin();
  void Unpin();

  Chip& chip() const { return chip_; }
  pjrt::Buffer* handle() const { return handle_.get(); }
  const PendingChecks& checks() const { return checks_; }
  // Whether the memory is another library's, and so not to be overwritten.
  bool is_view() const { return is_view_; }

 private:
  static std::unique_ptr<Buffer> Pending(Chip& chip, pjrt::Buffer* handle,
                                         PendingChecks checks = {});
  Owned<pjrt::Event> Ready() const;

  Chip& chip_;
  const Owned<pjrt::Buffer> handle_;
  const PendingChecks checks_;
  bool is_view_ = false;
  std::mutex pinning_;
  bool pinned_ = false;
};

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_BUFFER_H_
