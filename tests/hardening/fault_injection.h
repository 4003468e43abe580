// Makes allocations and hooks fail on demand, and counts what is allocated. A
// program that links this has its allocation functions replaced, and so have
// the library and the plugins that it loads.

#ifndef TENSORPLUG_TESTS_HARDENING_FAULT_INJECTION_H_
#define TENSORPLUG_TESTS_HARDENING_FAULT_INJECTION_H_

#include <cstddef>
#include <cstdint>

namespace tp::hardening {

enum class Site {
  // Every operator new and new thread, and the calls of malloc, aligned_alloc,
  // mmap and vasprintf that the library and the plugins make.
  kAllocation,
  kHook,  // See failing_plugin.cc.
};

// While it lives, makes the `nth` allocation or hook call fail, counting from 0
// over all threads. If it is `persistent`, every later one fails too.
//
// A test repeats its work with nth = 0, 1, 2... until a run ends before the
// fault has been triggered. Only one may exist at a time.
class InjectedFault {
 public:
  InjectedFault(Site site, int64_t nth, bool persistent);
  InjectedFault(const InjectedFault&) = delete;
  InjectedFault& operator=(const InjectedFault&) = delete;
  ~InjectedFault();

  bool triggered() const;
};

// Counts one allocation or hook call, and returns whether it is to fail.
[[gnu::visibility("default")]] bool ShouldFail(Site site);

// From now on, any one allocation of more than `bytes` fails.
void CapAllocations(size_t bytes);

// What operator new gave and operator delete has not had back.
int64_t LiveBlocks();
int64_t LiveBytes();

}  // namespace tp::hardening

#endif  // TENSORPLUG_TESTS_HARDENING_FAULT_INJECTION_H_
