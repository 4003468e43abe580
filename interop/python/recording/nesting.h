// Which Python objects are containers of arguments and results.
// tensorplug._tree asks this too.

#ifndef TENSORPLUG_INTEROP_PYTHON_RECORDING_NESTING_H_
#define TENSORPLUG_INTEROP_PYTHON_RECORDING_NESTING_H_

#include "interop/python/base/errors.h"
#include "interop/python/ops/run.h"

namespace tp::python {

// As tensorplug._tree.MAX_DEPTH.
inline constexpr int kMaxDepth = 64;

enum Nesting { kLeaf, kSequence, kMapping, kDataclass };

// A dataclass is a container only if it holds a tensor. Any other is a setting
// or has a state of its own, so a function gets the object itself.
Nesting NestingOf(PyObject* value);

// A new dict with the attributes of a dataclass's instance, apart from caches.
// None for any other object.
nb::object AttributesOf(PyObject* value);

// An attribute of the class of `value`, or null. It runs no Python code.
template <Literal kName>
PyObject* ClassAttribute(PyObject* value) {
  static PyObject* const name = Intern(kName.text);
  return _PyType_Lookup(Py_TYPE(value), name);
}

template <Literal kName>
bool ClassHas(PyObject* value) {
  return ClassAttribute<kName>(value) != nullptr;
}

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_RECORDING_NESTING_H_
