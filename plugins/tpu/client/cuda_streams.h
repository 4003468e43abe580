// Orders XLA's work on one GPU with that of other libraries.
//
// XLA computes on streams of its own, which it does not expose. It offers two
// ways to synchronise with them. It can make any stream wait for a buffer. And
// it has a stream for imports: a new view of foreign memory waits for the work
// that is queued on that stream.
//
// With those, the device behaves as if it worked on CUDA's default stream
// whenever it touches memory that another library can see. PyTorch and CuPy
// work there unless told otherwise, so their reads and writes and ours happen
// in the order in which the program made them.

#pragma once

#include <cstdint>
#include <mutex>

#include "plugins/tpu/client/cuda_driver.h"
#include "plugins/tpu/client/library.h"

namespace tp::tpu {

// It is thread-safe, and no method waits for the GPU.
class CudaStreams {
 public:
  static constexpr intptr_t kDefault = 1;  // As DLPack and the driver call it.

  CudaStreams(const Library& library, const pjrt::Stream_Extension& extension,
              pjrt::Device* device, int gpu);

  intptr_t for_imports() const { return for_imports_; }

  // Make the stream for imports wait for the work that is queued now on the
  // default stream, or on every stream of the GPU.
  void FollowDefault();
  void FollowAll();

  void MakeWait(intptr_t stream, pjrt::Buffer* buffer) const;

 private:
  const Library& library_;
  const pjrt::Stream_Extension& extension_;
  const CudaDriver& driver_ = CudaDriver::Get();
  intptr_t for_imports_ = 0;
  void* context_ = nullptr;
  std::mutex mutex_;
  void* event_ = nullptr;  // Guarded by mutex_.
};

}  // namespace tp::tpu
