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

class Buffer {
 public:
  Buffer(Chip& chip, Owned<pjrt::Buffer> handle, Doubts doubts = {});
  ~Buffer() { Unpin(); }

  static Buffer& Of(const TpTensor& tensor) {
    return *static_cast<Buffer*>(tensor.payload);
  }

  // These three return before the data is there.
  static std::unique_ptr<Buffer> Upload(Chip& chip, const void* host,
                                        const TpTensor& type);
  // The memory is ready once `stream`, if there is one, gets to this point.
  static std::unique_ptr<Buffer> View(Chip& chip, Managed managed,
                                      intptr_t stream);
  std::unique_ptr<Buffer> CopyTo(Chip& other) const;

  void Download(const TpTensor& type, void* host) const;
  // Both block. Only Wait also throws what the reports say.
  void Await() const { chip_.library.Await(Ready()); }
  void Wait() const;

  // Its address, which holds until Unpin. That is for its only holder.
  void* Pin();
  void Unpin();

  Chip& chip() const { return chip_; }
  pjrt::Buffer* handle() const { return handle_.get(); }
  const Doubts& doubts() const { return doubts_; }
  // Whether the memory is another library's, and so not to be overwritten.
  bool is_view() const { return is_view_; }

 private:
  static std::unique_ptr<Buffer> Arriving(Chip& chip, pjrt::Buffer* handle,
                                          Doubts doubts = {});
  Owned<pjrt::Event> Ready() const;

  Chip& chip_;
  const Owned<pjrt::Buffer> handle_;
  const Doubts doubts_;
  bool is_view_ = false;
  std::mutex pinning_;
  bool pinned_ = false;
};

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_BUFFER_H_
