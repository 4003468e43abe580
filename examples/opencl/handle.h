// OpenCL's objects and status codes, as C++ owners and exceptions.

#ifndef EXAMPLES_OPENCL_HANDLE_H_
#define EXAMPLES_OPENCL_HANDLE_H_

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string>
#include <tensorplug/plugin.hpp>
#include <type_traits>

namespace opencl {

inline void Check(cl_int status, const char* action) {
  if (status == CL_SUCCESS) return;
  const bool exhausted = status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                         status == CL_INVALID_BUFFER_SIZE ||
                         status == CL_OUT_OF_HOST_MEMORY;
  throw tp::Error(exhausted ? TP_RESOURCE_EXHAUSTED : TP_INTERNAL,
                  std::string("cannot ") + action + ": " +
                      (exhausted ? "out of memory, " : "") + "OpenCL error " +
                      std::to_string(status));
}

// OpenCL keeps a released object for as long as queued work uses it.
template <typename T>
using Handle = std::shared_ptr<std::remove_pointer_t<T>>;

// Calls one of the clCreate functions, which put their status last.
template <auto Create, auto Release, typename... Args>
auto Make(const char* action, Args... args) {
  cl_int status = CL_SUCCESS;
  auto* object = Create(args..., &status);
  Check(status, action);
  return Handle<decltype(object)>(object, Release);
}

// Calls one of the clGet...Info functions for a value of fixed size.
template <typename T, typename Object>
T Query(cl_int (*get)(Object, cl_uint, size_t, void*, size_t*), Object object,
        cl_uint property) {
  T value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): handles are pointers.
  Check(get(object, property, sizeof(T), &value, nullptr), "read a property");
  return value;
}

}  // namespace opencl

#endif  // EXAMPLES_OPENCL_HANDLE_H_
