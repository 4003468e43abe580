#include "program.h"

#include <array>
#include <string>

namespace opencl {
namespace {

// A long4 holds one position or stride for each of the four tensors.
constexpr const char* kSource = R"(
typedef struct { long length; long strides[4]; } Axis;

long4 Locate(global const Axis* axes, int rank, long point) {
  long4 at = 0;
  for (int i = rank - 1; i > 0; --i) {
    at += point % axes[i].length * vload4(0, axes[i].strides);
    point /= axes[i].length;
  }
  return at + point * vload4(0, axes[0].strides);
}

// Long sums go block by block, which keeps their rounding error small.
#define BLOCK 512L

float Dot(global const float* x, global const float* y, Axis axis) {
  const long dx = axis.strides[1], dy = axis.strides[2];
  float total = 0;
  for (long i = 0; i < axis.length;) {
    const long end = min(i + BLOCK, axis.length);
    float8 lanes = 0;
    for (; dx == 1 && dy == 1 && i + 8 <= end; i += 8) {
      lanes += vload8(0, x + i) * vload8(0, y + i);
    }
    const float4 four = lanes.lo + lanes.hi;
    float part = (four.x + four.y) + (four.z + four.w);
    for (; i < end; ++i) part += x[i * dx] * y[i * dy];
    total += part;
  }
  return total;
}

#define X x[at.s1]
#define Y y[at.s2]
#define Z z[at.s3]

kernel void run(global T0* out, global const T1* x, global const T2* y,
                global const T3* z, long4 origin, global const Axis* outer,
                int outer_rank, int inner_rank, long count, long length) {
  if (get_global_id(0) >= count) return;
  global const Axis* inner = outer + outer_rank;
  const long4 at = origin + Locate(outer, outer_rank, get_global_id(0));
#ifdef FOLD
  T0 total = IDENTITY;
  for (long i = 0; i < length;) {
    T0 part = IDENTITY;
    for (const long end = min(i + BLOCK, length); i < end; ++i) {
      const T0 next = x[at.s1 + Locate(inner, inner_rank, i).s1];
      part = FOLD(part, next);
    }
    total = FOLD(total, part);
  }
  out[at.s0] = total;
#else
  out[at.s0] = ELEMENT;
#endif
}
)";

}  // namespace

bool RoundsCorrectly(cl_device_id device) {
  cl_device_fp_config config = 0;
  clGetDeviceInfo(device, CL_DEVICE_SINGLE_FP_CONFIG, sizeof config, &config,
                  nullptr);
  return (config & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
}

cl_kernel Program::Kernel(cl_context context, cl_device_id device) {
  if (kernel_ != nullptr) return kernel_.get();
  std::array<const char*, 2> source = {macros_.c_str(), kSource};
  const auto program = Make<clCreateProgramWithSource, clReleaseProgram>(
      "create a program", context, 2, source.data(), nullptr);
  const char* options = RoundsCorrectly(device)
                            ? "-w -cl-fp32-correctly-rounded-divide-sqrt"
                            : "-w";
  if (clBuildProgram(program.get(), 1, &device, options, nullptr, nullptr) !=
      CL_SUCCESS) {
    size_t size = 0;
    clGetProgramBuildInfo(program.get(), device, CL_PROGRAM_BUILD_LOG, 0,
                          nullptr, &size);
    std::string log(size, '\0');
    clGetProgramBuildInfo(program.get(), device, CL_PROGRAM_BUILD_LOG, size,
                          log.data(), nullptr);
    throw tp::Error(TP_INTERNAL, "cannot compile the kernel: " + log);
  }
  kernel_ = Make<clCreateKernel, clReleaseKernel>("create a kernel",
                                                  program.get(), "run");
  return kernel_.get();
}

}  // namespace opencl
