#include "plugins/cpu/kernels/extensions/lapack.h"

#include <dlfcn.h>
#include <semaphore.h>

#include <filesystem>
#include <new>
#include <string>

#include "tensorplug/handles.hpp"

namespace tp::cpu::lapack {
namespace {

constexpr unsigned kMostCallers = 32;

sem_t* Permits() {
  static sem_t permits;
  [[maybe_unused]] static const int once = sem_init(&permits, 0, kMostCallers);
  return &permits;
}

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
  while (sem_wait(Permits()) != 0) {  // A signal interrupted it.
  }
}

CallPermit::~CallPermit() { sem_post(Permits()); }

}  // namespace tp::cpu::lapack
