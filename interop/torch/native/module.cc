// tensorplug.torch._native: the parts of the PyTorch device that Python is too
// slow for, or cannot do.

#include <utility>

#include "interop/torch/native/block.h"

namespace tp::python {
namespace {

thread_local PyObject* set_aside = nullptr;

// PyTorch asks its device guard for the device type in destructors, also while
// the exception of a backward hook is pending. A call that returned with that
// exception set would abort the process, so it is set aside. `self` is the
// answer.
PyObject* Answer(PyObject* self, PyObject* /*unused*/) {
  if (PyErr_Occurred() != nullptr) {
    PyObject* type = nullptr;
    PyObject* value = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback != nullptr) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    Py_XSETREF(set_aside, value);
  }
  return Py_NewRef(self);
}

void Bind(nb::module_& module) {
  nb::set_leak_warnings(false);
  BindBlocks(module);
  BindKernels(module);
  BindViews(module);
  module.def("answering", [](nb::handle answer) {
    static PyMethodDef method = {"answer", Answer, METH_NOARGS};
    return Own(PyCFunction_New(&method, answer.ptr()));
  });
  module.def("take_exception", [] {
    return set_aside != nullptr ? nb::steal(std::exchange(set_aside, nullptr))
                                : nb::none();
  });
}

}  // namespace
}  // namespace tp::python

NB_MODULE(_native, module) { tp::python::Bind(module); }
