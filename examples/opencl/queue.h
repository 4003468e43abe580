// The buffers of one OpenCL device, and the in-order queue that works on them.

#ifndef EXAMPLES_OPENCL_QUEUE_H_
#define EXAMPLES_OPENCL_QUEUE_H_

#include <cstdint>
#include <list>
#include <memory>

#include "exit.h"
#include "handle.h"
#include "program.h"

namespace opencl {

struct CallDeleter {
  void operator()(DLManagedTensorVersioned* imported) const {
    imported->deleter(imported);
  }
};
using ImportedTensor = std::unique_ptr<DLManagedTensorVersioned, CallDeleter>;

// The payload of a tensor.
struct Buffer {
  ImportedTensor imported;  // Null unless the memory was imported.
  Handle<cl_mem> memory;
  int64_t origin = 0;  // The bytes in `memory` before the payload's origin.
  int64_t owned = 0;   // The bytes that were allocated for it.
  // The last commands to write to it and to touch it; null if there were none.
  Handle<cl_event> written;
  Handle<cl_event> used;
};

inline Buffer* BufferOf(const TpTensor& tensor) {
  return static_cast<Buffer*>(tensor.payload);
}

// The device's memory and its one in-order queue. Kernels and imports return at
// once, and each buffer remembers the last commands that used it. A command's
// failure passes to whatever is computed from its result, and is thrown by Read
// or Wait. It is not thread-safe.
class Queue {
 public:
  explicit Queue(cl_device_id device);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { clFinish(get()); }

  cl_command_queue get() const { return queue_.get(); }
  cl_device_id device() const { return device_; }
  int64_t bytes_in_use() const { return bytes_in_use_; }

  // None of these waits for the queue.
  void Allocate(TpTensor& slot, const void* host = nullptr);
  void Import(TpTensor& slot, ImportedTensor imported);
  void Free(std::unique_ptr<Buffer> buffer);
  void Launch(Program& program, Loop loop);

  // These block. A null tensor stands for all work.
  void Read(const TpContext* context, const TpTensor& tensor, void* host);
  void Wait(const TpTensor* tensor);

 private:
  Handle<cl_mem> NewMemory(size_t size, const void* host);
  void ReleaseFinishedImports();

  cl_device_id device_;
  Handle<cl_context> context_;
  Handle<cl_command_queue> queue_;
  FinishAtExit finish_at_exit_{get()};
  int64_t bytes_in_use_ = 0;
  // Imports that were freed while queued work still used them.
  std::list<std::unique_ptr<Buffer>> retired_;
};

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_QUEUE_H_
