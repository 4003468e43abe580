// How the runtime's errors and warnings reach Python.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_ERRORS_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_ERRORS_H_

#include <nanobind/nanobind.h>

#include <exception>
#include <string>
#include <type_traits>

#include "tensorplug/runtime.hpp"

namespace tp::python {

namespace nb = nanobind;

// Throws a Python exception of the given class.
[[noreturn]] void Raise(PyObject* type, const std::string& message);

// Throws the Python exception that is set, unless `ok`.
inline void Require(bool ok) {
  if (!ok) [[unlikely]] {
    throw nb::python_error();
  }
}

// Takes over the result of a CPython call, which is null if it failed.
inline nb::object Own(PyObject* result) {
  Require(result != nullptr);
  return nb::steal(result);
}

// A str that is never freed.
inline PyObject* Intern(const char* text) {
  return Own(PyUnicode_InternFromString(text)).release().ptr();
}

inline std::string TypeName(nb::handle value) {
  return Py_TYPE(value.ptr())->tp_name;
}

// Issues the warnings that the runtime has sent since the last call.
void IssueWarnings();

// Sets the Python exception for the C++ exception that is being handled.
void SetPythonError() noexcept;

// Runs the body of a CPython slot. A body that throws gives null or -1.
template <typename Body>
auto Slot(Body&& body) {
  constexpr bool kIsNumber = std::is_integral_v<decltype(body())>;
  using Result = std::conditional_t<kIsNumber, decltype(body()), PyObject*>;
  try {
    if constexpr (kIsNumber) {
      return body();
    } else {
      return body().release().ptr();
    }
  } catch (const std::exception&) {
    SetPythonError();
    if constexpr (kIsNumber) {
      return Result{-1};
    } else {
      return Result{nullptr};
    }
  }
}

// Tells a device that spans processes of an exception. The program may catch it
// and skip collectives, and the runtime knows only of the errors that it raises
// itself. `device` may be null.
void NoteFailure(const TpDevice* device, nb::handle exception) noexcept;
// The same, for the C++ exception that is being handled.
void NoteFailure(const TpDevice* device) noexcept;

// Runs `body` as a call on `device`, which is told if it throws. The body must
// make no collective call, since every process counts a failure of one alike.
template <typename Body>
auto OnDevice(const TpDevice* device, Body&& body) {
  try {
    return body();
  } catch (const std::exception&) {
    NoteFailure(device);
    throw;
  }
}

// As Slot, but `device` is told of a failure. Do not use it for a slot that
// other libraries try just to learn what an object is, such as __len__ or
// __index__.
template <typename Body>
auto Slot(const TpDevice* device, Body&& body) {
  return Slot([&] { return OnDevice(device, body); });
}

// Runs `body`, which may reach a foreign deleter that is written in Python,
// with any exception that is being raised set aside.
template <typename Body>
void KeepingError(Body&& body) {
  if (PyErr_Occurred() == nullptr) [[likely]] {
    body();
  } else {
    const nb::error_scope pending;
    body();
  }
}

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_ERRORS_H_
