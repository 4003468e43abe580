#include "plugins/cpu/kernels/extensions/lapack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>

#include <chrono>
#include <filesystem>
#include <memory>
#include <mutex>
#include <new>
#include <string>

#include "tensorplug/handles.hpp"

namespace tp::cpu::lapack {
namespace {

constexpr unsigned kMostCallers = 32;

sem_t permits;

// A fork waits for this lock, or its child would get a half-loaded library.
std::timed_mutex loading;
thread_local bool fork_holds_loading = false;

// The wait has a limit, since the library registers fork handlers as it loads,
// and before version 2.36 glibc blocks that until the fork is over.
void BeforeFork() {
  fork_holds_loading = loading.try_lock_until(std::chrono::system_clock::now() +
                                              std::chrono::seconds(5));
}

void AfterForkInParent() {
  if (fork_holds_loading) loading.unlock();
}

// Also for the child of a fork, which lacks the threads that held these.
void ResetLocks() {
  std::construct_at(&loading);
  sem_init(&permits, 0, kMostCallers);
}

[[maybe_unused]] const int lapack_fork_handlers =
    (ResetLocks(), pthread_atfork(BeforeFork, AfterForkInParent, ResetLocks));

void* Found(void* result) {
  if (result != nullptr) return result;
  throw Error(TP_FAILED_PRECONDITION,
              std::string("needs LAPACKE (on Debian, install liblapacke): ") +
                  dlerror());
}

// Opens what lapack_link.c builds, which lies beside this plugin.
void* OpenLibrary() {
  Dl_info plugin{};
  dladdr(reinterpret_cast<void*>(&OpenLibrary), &plugin);
  std::filesystem::path path = plugin.dli_fname;
  path.replace_filename("libtensorplug-lapack.so");
  return Found(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
}

}  // namespace

void* Symbol(const char* name) {
  const std::lock_guard lock(loading);
  void* library = OpenLibrary();
  const std::string prefix =
      static_cast<const char*>(Found(dlsym(library, "tp_lapack_prefix")));
  return Found(dlsym(library, (prefix + name).c_str()));
}

int Checked(const char* name, int info) {
  if (info == LAPACK_WORK_MEMORY_ERROR) throw std::bad_alloc();
  if (info < 0) {
    throw Error(TP_INTERNAL, std::string(name) + " refused argument " +
                                 std::to_string(-info));
  }
  return info;
}

CallPermit::CallPermit() {
  while (sem_wait(&permits) != 0) {  // A signal interrupted it.
  }
}

CallPermit::~CallPermit() { sem_post(&permits); }

}  // namespace tp::cpu::lapack
