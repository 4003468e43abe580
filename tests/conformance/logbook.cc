#include "tests/conformance/logbook.h"

#include <sys/mman.h>

#include <new>
#include <utility>

namespace tp::conformance {
namespace {

thread_local const char* current_hook = nullptr;
thread_local const Rule* current_blame = &kNoCrash;

void Publish() {
  Logbook::Get().hook.store(current_hook, std::memory_order_relaxed);
  Logbook::Get().blame.store(current_blame, std::memory_order_relaxed);
}

}  // namespace

Logbook& Logbook::Get() {
  static Logbook* const logbook = [] {
    void* page = mmap(nullptr, sizeof(Logbook), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) throw std::bad_alloc();
    return new (page) Logbook{};
  }();
  return *logbook;
}

void Logbook::ForgetHook() {
  hook = nullptr;
  blame = &kNoCrash;
}

void Step(std::string_view input) {
  Logbook& logbook = Logbook::Get();
  const size_t size =
      input.copy(logbook.input.data(), logbook.input.size() - 1);
  logbook.input[size] = '\0';
  ++logbook.steps;
}

InHook::InHook(const char* name, const Rule& blame)
    : outer_name_(std::exchange(current_hook, name)),
      outer_blame_(std::exchange(current_blame, &blame)) {
  Publish();
}

InHook::~InHook() {
  current_hook = outer_name_;
  current_blame = outer_blame_;
  Publish();
}

}  // namespace tp::conformance
