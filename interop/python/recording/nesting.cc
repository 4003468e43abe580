#include "interop/python/recording/nesting.h"

#include <string_view>

#include "interop/python/base/tensor.h"

namespace tp::python {
namespace {

Nesting BuiltInNestingOf(PyObject* value) {
  if (PyTuple_Check(value)) {
    return PyTuple_CheckExact(value) || ClassHas<"_make">(value) ? kSequence
                                                                 : kLeaf;
  }
  if (PyDict_CheckExact(value) || PyODict_CheckExact(value)) return kMapping;
  return PyList_CheckExact(value) ? kSequence : kLeaf;
}

// Null unless `value` is an instance of a dataclass that `object.__new__` can
// make again.
PyObject* FieldsOf(PyObject* value) {
  if (Py_TYPE(value)->tp_new != PyBaseObject_Type.tp_new) return nullptr;
  PyObject* fields = ClassAttribute<"__dataclass_fields__">(value);
  return fields != nullptr && PyDict_Check(fields) ? fields : nullptr;
}

// Whether an attribute that is no field holds the value of a cached property,
// or the programs of a jitted method.
bool IsCache(PyObject* value, PyObject* name) {
  if (!PyUnicode_Check(name)) return true;
  const PyObject* member = _PyType_Lookup(Py_TYPE(value), name);
  return (member != nullptr && member->ob_type->tp_descr_get != nullptr) ||
         std::string_view(nb::borrow<nb::str>(name).c_str())
             .starts_with("_tensorplug_");
}

bool HasHash(PyObject* value) {
  return Py_TYPE(value)->tp_hash != PyObject_HashNotImplemented;
}

// What an object holds, at any depth.
struct Contents {
  // Returns false if it nests too deeply, as a cycle does.
  bool Add(PyObject* value, int room) {
    if (IsTensor(value)) {
      tensors = true;
      return true;
    }
    const Nesting nesting = BuiltInNestingOf(value);
    if (nesting == kLeaf && FieldsOf(value) == nullptr) {
      const bool is_array = ClassHas<"__dlpack__">(value);
      arrays |= is_array;
      unhashables |= !is_array && !HasHash(value);
      return true;
    }
    if (room == 0) return false;
    if (nesting == kSequence) {
      for (Py_ssize_t i = 0; i < Py_SIZE(value); ++i) {
        if (!Add(PySequence_Fast_GET_ITEM(value, i), room - 1)) return false;
      }
      return true;
    }
    const nb::object dict =
        nesting == kMapping ? nb::borrow(value) : AttributesOf(value);
    Py_ssize_t position = 0;
    PyObject* item = nullptr;
    while (PyDict_Next(dict.ptr(), &position, nullptr, &item) != 0) {
      if (!Add(item, room - 1)) return false;
    }
    return true;
  }

  bool tensors = false;
  bool arrays = false;  // Of other libraries.
  bool unhashables = false;
};

}  // namespace

Nesting NestingOf(PyObject* value) {
  const Nesting nesting = BuiltInNestingOf(value);
  if (nesting != kLeaf || FieldsOf(value) == nullptr) return nesting;
  // An object that is hashed by its identity may hold anything, even itself. It
  // stays whole if it has a part that could not be passed on as it is.
  const bool by_identity = Py_TYPE(value)->tp_hash == PyBaseObject_Type.tp_hash;
  Contents contents;
  const bool is_finite = contents.Add(value, kMaxDepth);
  const bool nests = by_identity
                         ? is_finite && contents.tensors && !contents.arrays &&
                               !contents.unhashables
                         : !is_finite || contents.tensors || contents.arrays;
  return nests ? kDataclass : kLeaf;
}

nb::object AttributesOf(PyObject* value) {
  const nb::object fields = nb::borrow(FieldsOf(value));
  if (!fields.is_valid()) return nb::none();
  nb::dict attributes;
  Py_ssize_t position = 0;
  PyObject* name = nullptr;
  while (PyDict_Next(fields.ptr(), &position, &name, nullptr) != 0) {
    PyObject* slot = _PyType_Lookup(Py_TYPE(value), name);
    if (slot == nullptr || !Py_IS_TYPE(slot, &PyMemberDescr_Type)) continue;
    const nb::object item =
        nb::steal(PyMemberDescr_Type.tp_descr_get(slot, value, nullptr));
    if (item.is_valid()) {
      attributes[nb::handle(name)] = item;
    } else {
      PyErr_Clear();  // It was never set.
    }
  }
  if (Py_TYPE(value)->tp_dictoffset == 0) return attributes;
  const nb::object dict = Own(PyObject_GenericGetDict(value, nullptr));
  position = 0;
  PyObject* item = nullptr;
  while (PyDict_Next(dict.ptr(), &position, &name, &item) != 0) {
    if (PyDict_Contains(fields.ptr(), name) == 1 || !IsCache(value, name)) {
      attributes[nb::handle(name)] = nb::handle(item);
    }
  }
  return attributes;
}

}  // namespace tp::python
