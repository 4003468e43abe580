// A driver may still be compiling a queued kernel, on a thread of its own, when
// `exit` destroys its compiler's globals.

#ifndef EXAMPLES_OPENCL_EXIT_H_
#define EXAMPLES_OPENCL_EXIT_H_

#include "handle.h"

namespace opencl {

// While it lives, the process finishes the queue's work before it exits.
class FinishAtExit {
 public:
  explicit FinishAtExit(cl_command_queue queue);
  FinishAtExit(const FinishAtExit&) = delete;
  FinishAtExit& operator=(const FinishAtExit&) = delete;
  ~FinishAtExit();

  // Call it after queueing a kernel. `first` says that the kernel is new.
  void Launched(bool first) const;

 private:
  cl_command_queue queue_;
};

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_EXIT_H_
