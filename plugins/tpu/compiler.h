// From StableHLO to executables, through the caches in memory and on disk.

#ifndef TENSORPLUG_PLUGINS_TPU_COMPILER_H_
#define TENSORPLUG_PLUGINS_TPU_COMPILER_H_

#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "plugins/tpu/disk_cache.h"
#include "plugins/tpu/library.h"
#include "support/lru_cache.h"

namespace tp::tpu {

using Loaded = std::shared_ptr<pjrt::LoadedExecutable>;

// The compile functions decline what the library says it has not implemented.
class Compiler {
 public:
  // `fingerprint` tells this client from any that cannot run its executables.
  Compiler(const Library& library, pjrt::Client* client, std::string platform,
           std::string fingerprint);

  // With a replica on each of `chips`, or else to run on any one chip.
  Loaded Compile(const std::string& code, std::span<const int> chips = {});

  Owned<pjrt::Executable> Unloaded(const Loaded& loaded) const;

 private:
  Loaded Recall(const std::string& key);
  void Remember(std::string key, Loaded loaded);
  Loaded Restore(const std::string& key) const;
  void Save(const std::string& key, const Loaded& loaded);

  const Library& library_;
  pjrt::Client* const client_;
  const std::string platform_;
  const std::string fingerprint_;
  DiskCache disk_;
  std::mutex mutex_;
  support::LruCache<Loaded> recent_;
};

// For one chip of a topology that need not exist.
Owned<pjrt::Executable> CompileAhead(
    const Owned<pjrt::TopologyDescription>& topology, const std::string& code);

// A comment with the memory that a run needs; empty if the library does not
// say.
std::string MemoryComment(const Owned<pjrt::Executable>& executable);

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_COMPILER_H_
