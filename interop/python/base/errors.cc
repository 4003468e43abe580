#include "interop/python/base/errors.h"

#include <atomic>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>
#include <vector>

#include "interop/python/base/invoke.h"
#include "interop/python/module.h"
#include "tensorplug/plugin.h"

namespace tp::python {
namespace {

PyObject* out_of_range_error = nullptr;
PyObject* linalg_error = nullptr;

// Warnings arrive on any thread, without the GIL. A list with no lock cannot be
// left locked by a fork.
struct Warning {
  std::string text;
  Warning* older;
};
std::atomic<Warning*> newest_warning = nullptr;

void QueueWarning(void* /*state*/, const char* text) noexcept {
  try {
    auto* warning = new Warning{text, newest_warning.load()};
    while (!newest_warning.compare_exchange_weak(warning->older, warning)) {
    }
  } catch (const std::bad_alloc&) {
    return;
  }
}

// Whether the error comes from an op of linalg. A message starts with its op,
// or has the op after a place and a colon, or names the op whose derivative
// failed.
bool IsOfLinalg(std::string_view message) {
  return message.starts_with("linalg.") ||
         message.find(": linalg.") != std::string_view::npos ||
         message.find("the derivative of linalg.") != std::string_view::npos;
}

PyObject* ClassOf(const Error& error) {
  switch (error.code()) {
    case TP_INVALID_ARGUMENT:
      return IsOfLinalg(error.what()) ? linalg_error : PyExc_ValueError;
    case TP_NOT_FOUND:
      return PyExc_ValueError;
    case TP_UNIMPLEMENTED:
      return PyExc_TypeError;
    case TP_OUT_OF_RANGE:
      return out_of_range_error;
    case TP_RESOURCE_EXHAUSTED:
      return PyExc_MemoryError;
    case TP_DEADLINE_EXCEEDED:
      return PyExc_TimeoutError;
    default:
      return PyExc_RuntimeError;
  }
}

PyObject* AddClass(nb::module_& module, const char* name, nb::handle bases,
                   const char* doc) {
  nb::object type =
      Own(PyErr_NewExceptionWithDoc(name, doc, bases.ptr(), nullptr));
  module.attr(std::strrchr(name, '.') + 1) = type;
  return type.release().ptr();
}

// "%s" replaces invalid UTF-8, which a plugin's message may hold.
void Set(PyObject* type, const char* message) {
  PyErr_Format(type, "%s", message);
}

// The Python exception that is set may stem from one that a device written in
// Python raised. If so, this makes the device's exception its __cause__.
void AddCause() {
  const nb::object causes = [] {
    const nb::error_scope pending;
    return nb::borrow(
        PyDict_GetItemString(PyImport_GetModuleDict(), "tensorplug._causes"));
  }();
  if (!causes.is_valid()) return;
  nb::python_error raised;
  const nb::object outcome = nb::steal(PyObject_CallMethod(
      causes.ptr(), "with_cause", "O", raised.value().ptr()));
  if (outcome.is_valid()) {
    PyErr_SetObject(outcome.type().ptr(), outcome.ptr());
  } else {
    PyErr_Clear();
    raised.restore();
  }
}

// As in the runtime, the mesh of a device that shards is told too.
bool HearsOfFailures(const TpDevice* device) {
  return device != nullptr && (device->hooks->note_failure != nullptr ||
                               (device->hooks->shard != nullptr &&
                                HearsOfFailures(device->components[0])));
}

void Tell(const TpDevice* device, const char* message) {
  if (device->hooks->shard != nullptr) Tell(device->components[0], message);
  if (device->hooks->note_failure == nullptr) return;
  device->hooks->note_failure(device->state, message);
}

}  // namespace

void Raise(PyObject* type, const std::string& message) {
  Set(type, message.c_str());
  throw nb::python_error();
}

void IssueWarnings() {
  if (newest_warning.load(std::memory_order_relaxed) == nullptr) [[likely]] {
    return;
  }
  std::vector<std::unique_ptr<Warning>> warnings;
  for (Warning* warning = newest_warning.exchange(nullptr); warning != nullptr;
       warning = warning->older) {
    warnings.emplace(warnings.begin(), warning);
  }
  // Nothing can be imported once the interpreter has begun to exit.
  const int level =
      Py_IsInitialized() == 0
          ? 1
          : nb::cast<int>(CallPackage("tensorplug._frames", "user_level"));
  for (const auto& warning : warnings) {
    Require(PyErr_WarnFormat(PyExc_RuntimeWarning, level, "%s",
                             warning->text.c_str()) == 0);
  }
}

void SetPythonError() noexcept {
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    Set(ClassOf(error), error.what());
    AddCause();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    Set(PyExc_RuntimeError, error.what());
  }
}

void NoteFailure(const TpDevice* device, nb::handle exception) noexcept {
  if (!HearsOfFailures(device)) return;
  const nb::object text = nb::steal(PyObject_Str(exception.ptr()));
  const char* message =
      text.is_valid() ? PyUnicode_AsUTF8(text.ptr()) : nullptr;
  PyErr_Clear();
  if (message == nullptr || *message == 0) {
    message = Py_TYPE(exception.ptr())->tp_name;
  }
  Tell(device, message);
}

void NoteFailure(const TpDevice* device) noexcept {
  if (!HearsOfFailures(device)) return;
  try {
    throw;
  } catch (const nb::python_error& error) {
    NoteFailure(device, error.value());
  } catch (const std::exception& error) {
    Tell(device, error.what());
  }
}

void BindErrors(nb::module_& module) {
  const nb::tuple bases =
      nb::make_tuple(nb::handle(PyExc_IndexError), nb::handle(PyExc_ValueError),
                     nb::handle(PyExc_OverflowError));
  out_of_range_error =
      AddClass(module, "tensorplug._core.OutOfRangeError", bases,
               "An index, an axis or a scalar is out of range.");
  linalg_error =
      AddClass(module, "tensorplug.linalg.LinAlgError", PyExc_ValueError,
               "A matrix is singular, is not positive definite, or has the "
               "wrong shape.");

  nb::register_exception_translator(
      [](const std::exception_ptr& exception, void* /*payload*/) {
        try {
          std::rethrow_exception(exception);
        } catch (const Error&) {
          SetPythonError();
        }
      });
  api->warning_redirect({QueueWarning, nullptr});
}

}  // namespace tp::python
