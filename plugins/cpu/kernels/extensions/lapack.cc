#include "plugins/cpu/kernels/extensions/lapack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>

#include <algorithm>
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

// OpenBLAS's count of threads. Guarded by `loading`.
struct {
  bool is_looked_up = false;
  int (*get)() = nullptr;  // Both are null with another library.
  void (*set)(int) = nullptr;
  int users = 0;
  int old = 0;  // 0 unless it is still to be restored.
} threading;

// Runs at load, and in the child of a fork, which lacks the threads that held
// these locks.
void ResetLocks() {
  threading.users = 0;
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

// Null if the library lacks it. The caller holds `loading`.
void* Lookup(const char* name) {
  void* library = OpenLibrary();
  const std::string prefix =
      static_cast<const char*>(Found(dlsym(library, "tp_lapack_prefix")));
  return dlsym(library, (prefix + name).c_str());
}

}  // namespace

void* Symbol(const char* name) {
  const std::lock_guard lock(loading);
  return Found(Lookup(name));
}

ThreadBudget::ThreadBudget(int threads) {
  const std::lock_guard lock(loading);
  if (!threading.is_looked_up) {
    threading.get =
        reinterpret_cast<int (*)()>(Lookup("openblas_get_num_threads"));
    threading.set =
        reinterpret_cast<void (*)(int)>(Lookup("openblas_set_num_threads"));
    threading.is_looked_up = true;
  }
  if (threading.users++ > 0 || threading.set == nullptr) return;
  if (threading.old == 0) threading.old = threading.get();
  const int wanted = std::min(threads, threading.old);
  if (wanted != threading.get()) threading.set(wanted);
}

ThreadBudget::~ThreadBudget() {
  const std::lock_guard lock(loading);
  if (--threading.users > 0 || threading.set == nullptr) return;
  if (threading.get() != threading.old) threading.set(threading.old);
  threading.old = 0;
}

bool ThreadBudget::IsOneThread() {
  const std::lock_guard lock(loading);
  return threading.get != nullptr && threading.get() == 1;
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
