#include "interop/python/base/context.h"

#include <unistd.h>

#include <chrono>
#include <exception>
#include <string>
#include <utility>

#include "interop/python/base/invoke.h"

namespace tp::python {
namespace {

thread_local Scope* current = nullptr;

// What a signal's handler raised during the thread's call.
thread_local std::exception_ptr interruption;

// Only the main thread runs Python's signal handlers.
bool IsMainThread() { return gettid() == getpid(); }

bool IsInterrupted() {
  // A program asks at each step, and another thread may keep the GIL for 5 ms.
  constexpr std::chrono::milliseconds kPause{15};
  thread_local std::chrono::steady_clock::time_point next_look;
  if (interruption) return true;
  // A call that keeps the GIL is brief, and expects no Python code to run.
  if (std::chrono::steady_clock::now() < next_look || PyGILState_Check() != 0) {
    return false;
  }
  if (IsMainThread()) {
    const Gil gil;
    if (PyErr_CheckSignals() < 0) {
      interruption = std::make_exception_ptr(nb::python_error());
    }
  }
  next_look = std::chrono::steady_clock::now() + kPause;
  return static_cast<bool>(interruption);
}

// A device may ask on a thread of its own, and only the main thread can be
// found from there.
template <bool kOfMainThread>
const char* UserLine() {
  thread_local std::string text;
  if (Py_IsInitialized() == 0) return nullptr;
  const Gil gil;
  text.clear();
  AcquireOrPark([] {
    try {
      text = nb::bytes(
                 CallPackage("tensorplug._frames", "user_line", kOfMainThread))
                 .c_str();
    } catch (const std::exception&) {
      return;
    }
  });
  return text.empty() ? nullptr : text.c_str();
}

[[gnu::cold]] Scope& FirstScope() {
  thread_local Scope own(nullptr);
  if (IsMainThread()) {
    own.context()->interrupted = IsInterrupted;
    own.context()->locate = UserLine<true>;
  }
  current = &own;
  return own;
}

Scope& CurrentScope() {
  Scope* scope = current;
  return scope != nullptr ? *scope : FirstScope();
}

}  // namespace

Scope::Scope(const TpContext* base)
    : base_(base),
      outer_(std::exchange(current, this)),
      context_{.struct_size = sizeof(TpContext),
               .parent = base,
               .locate = base == nullptr ? UserLine<false> : nullptr} {}

Scope::~Scope() { current = outer_; }

void Scope::Open(TpRecorder* recorder) {
  links_.push_back({.struct_size = sizeof(TpContext), .recorder = recorder});
  Link();
}

bool Scope::Close(TpRecorder* recorder) {
  const size_t closed = links_.remove_if(
      [&](const TpContext& link) { return link.recorder == recorder; });
  Link();
  return closed != 0;
}

void Scope::Link() {
  const TpContext* parent = base_;
  for (TpContext& link : links_) link.parent = std::exchange(parent, &link);
  context_.parent = parent;
}

TpContext* Context() { return CurrentScope().context(); }

void OpenRecorder(TpRecorder* recorder) { CurrentScope().Open(recorder); }

bool CloseRecorder(TpRecorder* recorder) {
  return CurrentScope().Close(recorder);
}

bool IsRecording() {
  for (const TpContext* link = Context()->parent; link != nullptr;
       link = link->parent) {
    if (link->recorder != nullptr) return true;
  }
  return false;
}

void RethrowInterruption(TpError* error) {
  if (!interruption) return;
  api->error_free(error);
  std::rethrow_exception(std::exchange(interruption, nullptr));
}

}  // namespace tp::python
