// The one OpenCL kernel that every op is an instance of.

#ifndef EXAMPLES_OPENCL_PROGRAM_H_
#define EXAMPLES_OPENCL_PROGRAM_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "handle.h"

namespace opencl {

// A kernel writes tensor 0 and reads up to three more.
inline constexpr size_t kTensors = 4;

// How far, in elements, one step along an axis moves in each tensor.
struct Axis {
  int64_t length;
  std::array<int64_t, kTensors> strides;
};

// There is one work item for each point of the outer axes. It computes one
// element, walking the inner axes if it has to.
struct Loop {
  std::array<const TpTensor*, kTensors> tensors{};
  std::vector<Axis> outer;
  std::vector<Axis> inner;
};

// Whether the device can round a quotient and a square root correctly, as the
// ops require. OpenCL itself allows an error of 2.5 and 3 ulp.
bool RoundsCorrectly(cl_device_id device);

class Program {
 public:
  // `macros` defines the tensors' element types T0 to T3, and ELEMENT or else
  // FOLD and IDENTITY; see the source in program.cc.
  explicit Program(std::string macros) : macros_(std::move(macros)) {}

  // Compiles at the first call, since most programs are never run.
  cl_kernel Kernel(cl_context context, cl_device_id device);
  bool built() const { return kernel_ != nullptr; }

 private:
  std::string macros_;
  Handle<cl_kernel> kernel_;
};

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_PROGRAM_H_
