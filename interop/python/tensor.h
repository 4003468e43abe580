// tensorplug.Tensor. It is a plain CPython type, because a generic dispatcher
// would cost more than a small op does.

#ifndef TENSORPLUG_INTEROP_PYTHON_TENSOR_H_
#define TENSORPLUG_INTEROP_PYTHON_TENSOR_H_

#include <string>
#include <vector>

#include "interop/python/errors.h"

namespace tp::python {

struct TensorObject {
  PyObject base;
  TpTensor* tensor;  // Owned. A write may replace it.
  PyObject* weak_references;
};

extern PyTypeObject* tensor_type;

inline bool IsTensor(nb::handle value) {
  return Py_TYPE(value.ptr()) == tensor_type;
}

// The tensor of a Tensor object, valid until Python code next runs.
inline const TpTensor* Peek(nb::handle value) {
  return reinterpret_cast<TensorObject*>(value.ptr())->tensor;
}

// `caller` starts the message if `value` is no Tensor.
Tensor ToTensor(nb::handle value, const char* caller);
nb::object Wrap(Tensor tensor);
// Makes a Tensor object hold the result of a write to it.
void Rebind(nb::handle object, Tensor tensor);

// As Python prints a tensor's shape.
std::string ShapeText(const TpTensor& tensor);

// The parts of the type, which each subject adds to.
struct TypeParts {
  template <typename Function>
  void AddSlot(int id, Function* function) {
    slots.push_back({id, reinterpret_cast<void*>(function)});
  }
  template <typename Function>
  void AddMethod(const char* name, Function* function, int flags,
                 const char* doc) {
    methods.push_back({name, AsCFunction(function), flags, doc});
  }

  std::vector<PyType_Slot> slots;
  std::vector<PyMethodDef> methods;
};

void BindTensor(nb::module_& module, TypeParts parts);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_TENSOR_H_
