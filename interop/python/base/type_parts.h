// Makes the types that are plain CPython ones, where a generic dispatcher would
// cost more than a small op does.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_TYPE_PARTS_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_TYPE_PARTS_H_

#include <Python.h>
#include <structmember.h>

#include <cstddef>
#include <vector>

#include "interop/python/base/errors.h"

namespace tp::python {

// CPython casts it back, by the flags of its PyMethodDef.
template <typename Function>
PyCFunction AsCFunction(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

// The parts of a type, which several subjects may add to.
class TypeParts {
 public:
  template <typename Function>
  void AddSlot(int id, Function* function) {
    slots_.push_back({id, reinterpret_cast<void*>(function)});
  }
  template <typename Function>
  void AddMethod(const char* name, Function* function, int flags,
                 const char* doc = nullptr) {
    tables_.methods.push_back({name, AsCFunction(function), flags, doc});
  }
  void AddProperty(const char* name, getter get, const char* doc = nullptr,
                   setter set = nullptr) {
    tables_.properties.push_back({name, get, set, doc});
  }
  // `name` is one that CPython knows, such as "__weaklistoffset__".
  void AddOffset(const char* name, size_t offset) {
    tables_.members.push_back(
        {name, T_PYSSIZET, static_cast<Py_ssize_t>(offset), READONLY});
  }

  // Adds the type to `module`, for good, by the last part of its dotted `name`.
  PyTypeObject* Finish(nb::module_& module, const char* name, size_t size,
                       unsigned flags);

 private:
  struct Tables {
    std::vector<PyMethodDef> methods;
    std::vector<PyGetSetDef> properties;
    std::vector<PyMemberDef> members;
  };

  std::vector<PyType_Slot> slots_;
  Tables& tables_ = *new Tables;  // The type points into them.
};

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_TYPE_PARTS_H_
