// Calls into the runtime, and into the part of the package that is in Python.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_INVOKE_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_INVOKE_H_

#include <cstdint>
#include <iterator>
#include <string>
#include <utility>

#include "interop/python/base/context.h"
#include "interop/python/base/gil.h"

namespace tp::python {

// A brief call is one that is too short to be worth releasing the GIL for. This
// count grows by one for each brief call, and by kLongWork for any other. How
// much it grows during a trace tells whether the program will be brief too.
// Guarded by the GIL.
inline uint64_t work_done = 0;
inline constexpr uint64_t kLongWork = 16;

// For a callback: takes the Python exception that is set, and gives an error
// that stands for it.
TpError* ErrorForException();

// Frees `error` and throws it, or the exception of this thread that it stands
// for.
[[noreturn]] void Throw(TpError* error);

// Makes one runtime call, without the GIL unless it is `brief`, and throws its
// error. The caller holds its own reference to each tensor involved, because
// another thread's write may rebind the Python object meanwhile.
template <typename Body>
void Invoke(bool brief, Body&& body) {
  work_done += brief ? 1 : kLongWork;
  PyThreadState* thread = brief ? nullptr : PyEval_SaveThread();
  TpError* error = body();
  if (!brief) {
    AcquireOrPark([thread] { PyEval_RestoreThread(thread); });
    RethrowInterruption(error);
  }
  if (error != nullptr) Throw(error);
  IssueWarnings();
}

// Invokes a function that takes a context, `args` and a place for a tensor.
template <typename Function, typename... Args>
Tensor InvokeForTensor(bool brief, Function function, Args... args) {
  Tensor result;
  Invoke(brief, [&] { return function(Context(), args..., result.out()); });
  return result;
}

// Invokes a function that takes a context, `args` and a sink, and gives a str.
template <typename Function, typename... Args>
nb::object InvokeForText(Function function, Args... args) {
  std::string text;
  Invoke(false, [&] { return function(Context(), args..., SinkTo(text)); });
  return Own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

template <typename... Args>
nb::object CallPackage(const char* module, const char* function,
                       Args&&... args) {
  return nb::module_::import_(module).attr(function)(
      std::forward<Args>(args)...);
}

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_INVOKE_H_
