#include "plugins/tpu/client/cuda_driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "tensorplug/handles.hpp"

namespace tp::tpu {

const CudaDriver& CudaDriver::Get() {
  static const CudaDriver driver;
  return driver;
}

CudaDriver::CudaDriver() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) {
    throw Error(TP_UNAVAILABLE,
                fmt::format("NVIDIA's driver is not installed: {}", dlerror()));
  }
  const auto bind = [&]<typename Pointer>(Pointer& function, const char* name) {
    function = reinterpret_cast<Pointer>(dlsym(library, name));
    if (function != nullptr) return;
    throw Error(TP_UNAVAILABLE,
                fmt::format("NVIDIA's driver lacks {}; upgrade it to version "
                            "555 or later",
                            name));
  };
  int (*init)(unsigned flags) = nullptr;
  int (*device_count)(int* count) = nullptr;
  bind(init, "cuInit");
  bind(device_count, "cuDeviceGetCount");
  bind(error_string_, "cuGetErrorString");
  bind(device_get, "cuDeviceGet");
  bind(primary_context_retain, "cuDevicePrimaryCtxRetain");
  bind(context_push, "cuCtxPushCurrent_v2");
  bind(context_pop, "cuCtxPopCurrent_v2");
  bind(context_record_event, "cuCtxRecordEvent");
  bind(event_create, "cuEventCreate");
  bind(event_record, "cuEventRecord");
  bind(stream_wait_event, "cuStreamWaitEvent");
  Check(init(0));  // This fails if there is no GPU.
  Check(device_count(&gpus));
  if (gpus == 0) throw Error(TP_UNAVAILABLE, "NVIDIA's driver finds no GPU");
}

void CudaDriver::Check(int result) const {
  if (result == 0) return;
  const char* text = nullptr;
  error_string_(result, &text);
  throw Error(TP_UNAVAILABLE,
              fmt::format("NVIDIA's driver reports error {}: {}", result,
                          text != nullptr ? text : "unknown"));
}

}  // namespace tp::tpu
