#include "interop/python/recording.h"

#include <unistd.h>

#include <exception>
#include <list>
#include <string>
#include <string_view>
#include <utility>

#include "interop/python/call.h"
#include "interop/python/tensor.h"

namespace tp::python {
namespace {

// The context of a thread, or of a callback on it. A callback needs its own,
// because the context that it is given descends from the thread's.
struct Scope {
  void Link() {
    const TpContext* parent = base;
    for (TpContext& link : links) link.parent = std::exchange(parent, &link);
    context.parent = parent;
  }

  const TpContext* base = nullptr;
  TpContext context = {.struct_size = sizeof(TpContext), .parent = base};
  std::list<TpContext> links;  // One for each recorder, outermost first.
};

thread_local Scope* current = nullptr;

// What a signal's handler raised during the thread's call.
thread_local std::exception_ptr interruption;

// Only that one runs Python's signal handlers.
bool IsMainThread() { return gettid() == getpid(); }

bool IsInterrupted() {
  if (!IsMainThread()) return false;
  const Gil gil;
  if (!interruption && PyErr_CheckSignals() < 0) {
    interruption = std::make_exception_ptr(nb::python_error());
  }
  return static_cast<bool>(interruption);
}

Scope& CurrentScope() {
  Scope* scope = current;
  if (scope == nullptr) [[unlikely]] {
    thread_local Scope own;
    if (IsMainThread()) own.context.interrupted = IsInterrupted;
    scope = current = &own;
  }
  return *scope;
}

struct Raised {
  std::exception_ptr exception;
  std::string message;
};

thread_local Raised raised;

void CallPython(nb::handle function, TpTensors inputs,
                std::span<TpTensor*> results) {
  nb::list arguments;
  for (const TpTensor* input : std::span(inputs.data, inputs.size)) {
    arguments.append(Wrap(Tensor(input)));
  }
  const nb::list returned(function(arguments));
  if (returned.size() != results.size()) {
    Raise(PyExc_ValueError, "expected " + std::to_string(results.size()) +
                                " results, got " +
                                std::to_string(returned.size()));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (returned[i].is_none()) continue;
    results[i] = ToTensor(returned[i], "a result").release();
  }
}

TpError* CallBack(void* function, const TpContext* context, TpTensors inputs,
                  TpTensor** results, size_t num_results) {
  const Gil gil;
  Scope scope = {.base = context};
  Scope* outer = std::exchange(current, &scope);
  TpError* error = nullptr;
  try {
    CallPython(static_cast<PyObject*>(function), inputs,
               {results, num_results});
  } catch (const std::exception&) {
    SetPythonError();
    const nb::python_error exception;
    raised = {std::make_exception_ptr(exception),
              "the function raised " + TypeName(exception.value())};
    error = api->error_new(TP_UNKNOWN, "%s", raised.message.c_str());
  }
  current = outer;
  return error;
}

}  // namespace

TpContext* Context() { return &CurrentScope().context; }

void OpenRecorder(TpRecorder* recorder) {
  Scope& scope = CurrentScope();
  scope.links.push_back(
      {.struct_size = sizeof(TpContext), .recorder = recorder});
  scope.Link();
}

bool CloseRecorder(TpRecorder* recorder) {
  Scope& scope = CurrentScope();
  const size_t closed = scope.links.remove_if(
      [&](const TpContext& link) { return link.recorder == recorder; });
  scope.Link();
  return closed != 0;
}

bool IsRecording() {
  for (const TpContext* link = Context()->parent; link != nullptr;
       link = link->parent) {
    if (link->recorder != nullptr) return true;
  }
  return false;
}

TpCallback ToCallback(nb::object function) {
  return {.call = CallBack,
          .state = function.release().ptr(),
          .release = [](void* state) {
            if (Py_IsInitialized() == 0) return;
            const Gil gil;
            Py_DECREF(static_cast<PyObject*>(state));
          }};
}

TpCallback LendCallback(nb::handle function) {
  return {.call = CallBack, .state = function.ptr()};
}

void RethrowInterruption(TpError* error) {
  if (!interruption) return;
  api->error_free(error);
  std::rethrow_exception(std::exchange(interruption, nullptr));
}

void RethrowFromCallback(TpError* error) {
  const Raised last = std::exchange(raised, {});
  if (!last.exception ||
      !std::string_view(error->message).ends_with(last.message)) {
    return;
  }
  const nb::object note = nb::steal(PyUnicode_FromFormat("%s", error->message));
  api->error_free(error);
  Require(note.is_valid());
  try {
    std::rethrow_exception(last.exception);
  } catch (const nb::python_error& exception) {
    if (nb::hasattr(exception.value(), "add_note")) {
      exception.value().attr("add_note")(note);
    }
    throw;
  }
}

}  // namespace tp::python
