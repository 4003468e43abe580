#include "plugins/cpu/extensions/lapack.h"

#include <dlfcn.h>
#include <semaphore.h>

#include <new>
#include <string>

#include "tensorplug/handles.hpp"

namespace tp::cpu::lapack {
namespace {

constexpr unsigned kMostCallers = 32;

sem_t* Turns() {
  static sem_t turns;
  [[maybe_unused]] static const int once = sem_init(&turns, 0, kMostCallers);
  return &turns;
}

}  // namespace

void* Symbol(const char* name) {
  void* library = dlopen("liblapacke.so.3", RTLD_NOW | RTLD_LOCAL);
  void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr) {
    throw Error(TP_FAILED_PRECONDITION,
                std::string("needs LAPACKE (on Debian, install liblapacke): ") +
                    dlerror());
  }
  return symbol;
}

int Checked(const char* name, int info) {
  if (info == LAPACK_WORK_MEMORY_ERROR) throw std::bad_alloc();
  if (info < 0) {
    throw Error(TP_INTERNAL, std::string(name) + " refused argument " +
                                 std::to_string(-info));
  }
  return info;
}

Turn::Turn() {
  while (sem_wait(Turns()) != 0) {  // A signal interrupted it.
  }
}

Turn::~Turn() { sem_post(Turns()); }

}  // namespace tp::cpu::lapack
