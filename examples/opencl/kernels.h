// The ops that the device runs itself.

#ifndef EXAMPLES_OPENCL_KERNELS_H_
#define EXAMPLES_OPENCL_KERNELS_H_

#include <map>
#include <string>
#include <string_view>

#include "program.h"
#include "queue.h"

namespace opencl {

// The state of a TpKernel. Ops with the same source share one.
struct Kernel {
  Queue& queue;
  Program program;
};

class Kernels {
 public:
  explicit Kernels(Queue& queue) : queue_(queue) {}

  // TpHooks.find_kernel.
  TpKernel Find(std::string_view op, DLDataType operands, DLDataType result,
                void** state);

 private:
  Queue& queue_;
  std::map<std::string, Kernel> by_macros_;
};

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_KERNELS_H_
