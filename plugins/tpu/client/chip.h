// One PJRT device, and the calls that queue work on it.

#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plugins/tpu/client/compiler.h"
#include "plugins/tpu/client/cuda_streams.h"
#include "plugins/tpu/client/work.h"

namespace tp::tpu {

class Client;

// Devices whose specs differ only in precision share one Chip.
struct Chip {
  Chip(Client& client, pjrt::Device* device);

  // `host` is dense or null. It is no longer needed once this returns.
  Owned<pjrt::Buffer> Upload(const void* host, DLDataType dtype, Ints shape);

  // Queues a run, and returns its results. `kept` lists the arguments that the
  // library must not overwrite, although the program lets it.
  std::vector<Owned<pjrt::Buffer>> Run(const Loaded& executable,
                                       std::span<pjrt::Buffer* const> arguments,
                                       size_t num_results, Ints kept = {});

  Client& client;
  const Library& library;
  pjrt::Device* const device;
  pjrt::Memory* const memory;
  int id;
  std::string kind;
  std::optional<int64_t> limit;        // Of its memory, in bytes.
  int gpu = -1;                        // The driver's number, on CUDA.
  std::optional<CudaStreams> streams;  // Only on CUDA.
  Backlog backlog;
  // Exported memory that cannot be freed yet: see Storage::Release.
  std::mutex parked_mutex;
  std::vector<std::shared_ptr<void>> parked;
};

}  // namespace tp::tpu
