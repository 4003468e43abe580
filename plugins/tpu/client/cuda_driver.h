// The few functions of NVIDIA's driver for which XLA's library has no
// equivalent. The driver is loaded at its first use, so a build needs no CUDA
// toolkit.

#pragma once

#include <cstdint>

namespace tp::tpu {

// Each function returns a CUresult, for Check. A stream is as DLPack numbers
// it, and the other handles are opaque.
class CudaDriver {
 public:
  // Throws TP_UNAVAILABLE, with the reason, unless there are a driver and a
  // GPU.
  static const CudaDriver& Get();

  void Check(int result) const;

  int gpus = 0;
  int (*device_get)(int* device, int ordinal);
  int (*primary_context_retain)(void** context, int device);
  int (*context_push)(void* context);
  int (*context_pop)(void** context);
  int (*context_record_event)(void* context, void* event);
  int (*event_create)(void** event, unsigned flags);
  int (*event_record)(void* event, intptr_t stream);
  int (*stream_wait_event)(intptr_t stream, void* event, unsigned flags);

 private:
  CudaDriver();

  int (*error_string_)(int result, const char** text);
};

}  // namespace tp::tpu
