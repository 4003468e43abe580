// From StableHLO to executables, through the caches in memory and on disk.

#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>

#include "plugins/tpu/client/disk_cache.h"
#include "plugins/tpu/client/library.h"
#include "support/lru_cache.h"

namespace tp::tpu {

using Loaded = std::shared_ptr<pjrt::LoadedExecutable>;

// Compiles StableHLO for one client. It looks in memory first, then in the
// DiskCache, and only then asks the library. It is thread-safe. What the
// library has not implemented is thrown as TP_DECLINED, so that the runtime
// runs those ops another way.
class Compiler {
 public:
  // `fingerprint` must differ between clients that cannot run each other's
  // executables.
  Compiler(const Library& library, pjrt::Client* client,
           std::string_view platform, std::string fingerprint);

  // The executable has a replica on each of `chips`. If there are none, it runs
  // on any one chip.
  Loaded Compile(const std::string& code, std::span<const int> chips = {});

  // Calls `compile`, unless it has already succeeded for this `kind` of
  // program.
  void Once(const std::string& kind, const std::function<void()>& compile);

  Owned<pjrt::Executable> Unloaded(const Loaded& loaded) const;

 private:
  Loaded FindInMemory(const std::string& key);
  void KeepInMemory(std::string key, Loaded loaded);
  Loaded LoadFromDisk(const std::string& key) const;
  void SaveToDisk(const std::string& key, const Loaded& loaded);

  const Library& library_;
  pjrt::Client* const client_;
  const std::string flags_;
  const std::string fingerprint_;
  DiskCache disk_;
  std::mutex mutex_;
  support::LruCache<Loaded> recent_;
  std::set<std::string> compiled_kinds_;
};

// Compiles for one chip of a topology that need not exist.
Owned<pjrt::Executable> CompileAhead(
    const Owned<pjrt::TopologyDescription>& topology, const std::string& code);

// A comment with the memory that a run needs; empty if the library does not
// say.
std::string MemoryComment(const Owned<pjrt::Executable>& executable);

}  // namespace tp::tpu
