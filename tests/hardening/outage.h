// Makes allocations and hooks fail on demand, and counts what is allocated. A
// program that links this has its allocation functions replaced, and so have
// the library and the plugins that it loads.

#ifndef TENSORPLUG_TESTS_HARDENING_OUTAGE_H_
#define TENSORPLUG_TESTS_HARDENING_OUTAGE_H_

#include <cstddef>
#include <cstdint>

namespace tp::hardening {

enum class Site {
  // Every operator new and new thread, and the calls of malloc, aligned_alloc,
  // mmap and vasprintf that the library and the plugins make.
  kAllocation,
  kHook,  // See failing_plugin.cc.
};

// While it lives, the `nth` chance to fail at a site does, counting from 0 over
// all threads. If it is `lasting`, so does every later one.
class Outage {
 public:
  Outage(Site site, int64_t nth, bool lasting);
  Outage(const Outage&) = delete;
  Outage& operator=(const Outage&) = delete;
  ~Outage();

  bool struck() const;
};

// Counts a chance to fail, and says whether to.
[[gnu::visibility("default")]] bool Strikes(Site site);

// From now on, any one allocation of more than `bytes` fails.
void CapAllocations(size_t bytes);

// What operator new gave and operator delete has not had back.
int64_t LiveBlocks();
int64_t LiveBytes();

}  // namespace tp::hardening

#endif  // TENSORPLUG_TESTS_HARDENING_OUTAGE_H_
