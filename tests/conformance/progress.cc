#include "tests/conformance/progress.h"

#include <sys/mman.h>

#include <new>
#include <utility>

namespace tp::conformance {
namespace {

thread_local const char* current_hook = nullptr;
thread_local const Rule* current_blame = &kNoCrash;

void Publish() {
  Progress::Get().hook.store(current_hook, std::memory_order_relaxed);
  Progress::Get().blame.store(current_blame, std::memory_order_relaxed);
}

}  // namespace

Progress& Progress::Get() {
  static Progress* const progress = [] {
    void* page = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) throw std::bad_alloc();
    return new (page) Progress{};
  }();
  return *progress;
}

void Progress::ForgetHook() {
  hook = nullptr;
  blame = &kNoCrash;
}

void BeginStep(std::string_view input) {
  Progress& progress = Progress::Get();
  const size_t size =
      input.copy(progress.input.data(), progress.input.size() - 1);
  progress.input[size] = '\0';
  ++progress.steps;
}

HookScope::HookScope(const char* name, const Rule& blame)
    : outer_name_(std::exchange(current_hook, name)),
      outer_blame_(std::exchange(current_blame, &blame)) {
  Publish();
}

HookScope::~HookScope() {
  current_hook = outer_name_;
  current_blame = outer_blame_;
  Publish();
}

}  // namespace tp::conformance
