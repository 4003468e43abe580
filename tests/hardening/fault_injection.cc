// This file is built without sanitizers, whose own start-up calls malloc.

// Fortified headers define some of these functions inline.
#undef _FORTIFY_SOURCE

#include "tests/hardening/fault_injection.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

// What a sanitizer, if there is one, has in place of libc's functions.
extern "C" {
[[gnu::weak]] decltype(malloc) __interceptor_malloc;
[[gnu::weak]] decltype(aligned_alloc) __interceptor_aligned_alloc;
[[gnu::weak]] decltype(mmap) __interceptor_mmap;
[[gnu::weak]] decltype(vasprintf) __interceptor_vasprintf;
[[gnu::weak]] decltype(pthread_create) __interceptor_pthread_create;
}

// The real function, which this file's function of that name replaces. A
// guarded static would call the sanitizer before it has started.
#define REAL(name)                                                         \
  [] {                                                                     \
    static constinit std::atomic<void*> next = nullptr;                    \
    if (__interceptor_##name != nullptr) return &__interceptor_##name;     \
    if (next == nullptr) next = dlsym(RTLD_NEXT, #name);                   \
    return reinterpret_cast<decltype(&__interceptor_##name)>(next.load()); \
  }()

namespace tp::hardening {
namespace {

constinit std::atomic<bool> armed = false;
constinit std::atomic<Site> failing_site = Site::kAllocation;
constinit std::atomic<bool> is_persistent = false;
constinit std::atomic<int64_t> calls_left = 0;
constinit std::atomic<size_t> cap = SIZE_MAX;
constinit std::atomic<int64_t> live_blocks = 0;
constinit std::atomic<int64_t> live_bytes = 0;

// glibc itself aborts if some of its own allocations fail.
bool IsOurs(const void* code) {
  Dl_info module;
  if (dladdr(code, &module) == 0) return false;
  return std::strstr(basename(module.dli_fname), "tensorplug") != nullptr;
}

bool Refuses(size_t size, const void* caller) {
  if ((!armed && size <= cap) || !IsOurs(caller)) return false;
  if (size <= cap && !ShouldFail(Site::kAllocation)) return false;
  errno = ENOMEM;
  return true;
}

void* TryNew(size_t size, std::align_val_t alignment = {}) {
  if (size > cap || ShouldFail(Site::kAllocation)) return nullptr;
  const auto unit = static_cast<size_t>(alignment);
  void* block = unit == 0
                    ? REAL(malloc)(size)
                    : REAL(aligned_alloc)(unit, (size + unit - 1) & -unit);
  if (block == nullptr) return nullptr;
  ++live_blocks;
  live_bytes += malloc_usable_size(block);
  return block;
}

void* New(size_t size, std::align_val_t alignment = {}) {
  void* block = TryNew(size, alignment);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void Delete(void* block) {
  if (block == nullptr) return;
  --live_blocks;
  live_bytes -= malloc_usable_size(block);
  std::free(block);
}

}  // namespace

InjectedFault::InjectedFault(Site site, int64_t nth, bool persistent) {
  failing_site = site;
  calls_left = nth;
  is_persistent = persistent;
  armed = true;
}

InjectedFault::~InjectedFault() { armed = false; }

bool InjectedFault::triggered() const { return calls_left < 0; }

bool ShouldFail(Site site) {
  if (!armed || site != failing_site) return false;
  const int64_t left = calls_left--;
  return left == 0 || (left < 0 && is_persistent);
}

void CapAllocations(size_t bytes) { cap = bytes; }
int64_t LiveBlocks() { return live_blocks; }
int64_t LiveBytes() { return live_bytes; }

}  // namespace tp::hardening

using tp::hardening::Delete;
using tp::hardening::New;
using tp::hardening::Refuses;
using tp::hardening::ShouldFail;
using tp::hardening::Site;
using tp::hardening::TryNew;

// A sanitizer has every form of these, so none can be left to its default.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define REPLACE(Allocate, Free)                                                \
  void* Allocate(size_t size) { return New(size); }                            \
  void* Allocate(size_t size, std::align_val_t to) { return New(size, to); }   \
  void* Allocate(size_t size, const std::nothrow_t&) noexcept {                \
    return TryNew(size);                                                       \
  }                                                                            \
  void Free(void* block) noexcept { Delete(block); }                           \
  void Free(void* block, size_t) noexcept { Delete(block); }                   \
  void Free(void* block, std::align_val_t) noexcept { Delete(block); }         \
  void Free(void* block, size_t, std::align_val_t) noexcept { Delete(block); } \
  void Free(void* block, const std::nothrow_t&) noexcept { Delete(block); }
// NOLINTEND(bugprone-macro-parentheses)
REPLACE(operator new, operator delete)
REPLACE(operator new[], operator delete[])

// LeakSanitizer ignores the thread-local blocks that the loader allocates. With
// our `malloc` in between, it would know them only by glibc's debug symbols.
extern "C" const char* __lsan_default_suppressions() { return "leak:ld-linux"; }

void* malloc(size_t size) noexcept {
  if (Refuses(size, __builtin_return_address(0))) return nullptr;
  return REAL(malloc)(size);
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  if (Refuses(size, __builtin_return_address(0))) return nullptr;
  return REAL(aligned_alloc)(alignment, size);
}

void* mmap(void* address, size_t size, int protection, int flags, int file,
           off_t offset) noexcept {
  if (Refuses(size, __builtin_return_address(0))) return MAP_FAILED;
  return REAL(mmap)(address, size, protection, flags, file, offset);
}

int vasprintf(char** text, const char* format, va_list args) noexcept {
  if (Refuses(0, __builtin_return_address(0))) return -1;
  return REAL(vasprintf)(text, format, args);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                   void* (*start)(void*), void* argument) noexcept {
  if (ShouldFail(Site::kAllocation)) return EAGAIN;
  return REAL(pthread_create)(thread, attributes, start, argument);
}
