// A dry run goes through a call on tensors that have no payload, to learn
// whether the call would stay on its device.

#pragma once

#include <vector>

#include "tensorplug/types.h"

namespace tensorplug {

// A kernel that a device lacks, with the dtypes of TpHooks.find_kernel.
struct MissingKernel {
  const TpOp* op;
  DLDataType operands;
  DLDataType result;
  // The kernel would not be used even if it existed, since the device does not
  // ask for int32 indices.
  bool lacks_index_flag = false;
};
using MissingKernels = std::vector<MissingKernel>;

struct DryRun {
  int64_t kernels = 0;  // How many would have run so far.
  bool falls_back = false;
  // If set, an op that would fall back adds what it lacks, and the run goes on.
  MissingKernels* missing = nullptr;
};

}  // namespace tensorplug
