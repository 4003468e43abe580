#include "interop/python/recording/signature.h"

#include <bit>
#include <cmath>
#include <string>

#include "interop/python/base/invoke.h"
#include "interop/python/base/tensor.h"
#include "interop/python/recording/nesting.h"

namespace tp::python {
namespace {

// The words of a key, which no two different calls share:
//
//   a tensor      kTensor
//   a container   the address of its type, its items, kEnd
//   a number      the address of its type + kPlain, its value
//   a static      the address of its type + kStatic, its hash
//
// kAnother is added at the end for statics that differ but have equal hashes.
enum Word : int64_t {
  kPlain = 1,
  kStatic = 2,
  kTensor = 0,
  kEnd = -1,
  kAnother = -2
};

int64_t AddressOf(const void* object) {
  return reinterpret_cast<intptr_t>(object);
}

// Whether it is a dataclass whose attributes must stand for it in a key.
bool IsUnhashableDataclass(PyObject* value) {
  if (!ClassHas<"__dataclass_fields__">(value)) return false;
  if (PyObject_Hash(value) != -1) return false;
  Require(PyErr_ExceptionMatches(PyExc_TypeError) != 0);
  PyErr_Clear();
  return !AttributesOf(value).is_none();
}

}  // namespace

// The call itself takes two levels of the depth.
Signature::Signature(std::span<PyObject* const> args, PyObject* names) {
  key_.push_back(std::ssize(args));
  for (PyObject* arg : args) Add(arg, kMaxDepth - 2);
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    AddStatic(nb::borrow(PyTuple_GET_ITEM(names, i)));
    Add(args.data()[args.size() + i], kMaxDepth - 2);
  }
}

// A hash may run Python code that changes a container, so each item is held.
void Signature::Add(PyObject* value, int room) {
  if (IsTensor(value)) [[likely]] {
    key_.push_back(kTensor);
    objects_.push_back(nb::borrow(value));
    tensors_.push_back(nullptr);
    return;
  }
  const Nesting nesting = NestingOf(value);
  if (nesting == kLeaf && !IsUnhashableDataclass(value)) return AddLeaf(value);
  if (room == 0) {
    Raise(PyExc_ValueError, "jit: containers nest more than " +
                                std::to_string(kMaxDepth) +
                                " deep, or one contains itself");
  }
  key_.push_back(AddressOf(Py_TYPE(value)));
  // Holding a user's class keeps another from getting its address.
  if (nesting != kMapping && !PyTuple_CheckExact(value) &&
      !PyList_CheckExact(value)) {
    statics_.push_back(nb::borrow(nb::handle(value).type()));
  }
  if (nesting == kSequence) {
    for (Py_ssize_t i = 0; i < Py_SIZE(value); ++i) {
      Add(nb::borrow(PySequence_Fast_GET_ITEM(value, i)).ptr(), room - 1);
    }
  } else if (nesting == kMapping) {
    // Only a plain dict is in order for PyDict_Next.
    AddItems(PyDict_CheckExact(value)
                 ? nb::borrow(value)
                 : nb::handle(&PyDict_Type)(nb::handle(value)),
             room - 1);
  } else {
    AddItems(AttributesOf(value), room - 1);
  }
  key_.push_back(kEnd);
}

void Signature::AddItems(nb::handle dict, int room) {
  Py_ssize_t position = 0;
  PyObject* name = nullptr;
  PyObject* item = nullptr;
  while (PyDict_Next(dict.ptr(), &position, &name, &item) != 0) {
    const nb::object held = nb::borrow(item);
    AddStatic(nb::borrow(name));
    Add(held.ptr(), room);
  }
}

void Signature::AddLeaf(PyObject* value) {
  const auto add = [&](int64_t word) {
    key_.push_back(AddressOf(Py_TYPE(value)) + kPlain);
    key_.push_back(word);
  };
  if (value == Py_None || PyBool_Check(value)) return add(AddressOf(value));
  // == takes -0.0 for 0.0, and no NaN for another.
  if (PyFloat_CheckExact(value)) {
    const double number = PyFloat_AS_DOUBLE(value);
    return add(std::isnan(number) ? -1 : std::bit_cast<int64_t>(number));
  }
  if (PyLong_CheckExact(value)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow == 0) return add(number);
  }
  if (ClassHas<"__dlpack__">(value)) {
    return Add(
        CallPackage("tensorplug._conversion", "asarray", nb::handle(value))
            .ptr(),
        0);
  }
  // The attribute marks NumPy's scalars.
  if (PyFloat_Check(value) || PyComplex_Check(value) ||
      ClassHas<"__array_interface__">(value)) {
    return AddStatic(nb::make_tuple(nb::handle(value).type(), nb::repr(value)));
  }
  AddStatic(nb::borrow(value));
}

void Signature::AddStatic(nb::object value) {
  const Py_hash_t hash = PyObject_Hash(value.ptr());
  if (hash == -1 && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
    PyErr_Clear();
    Raise(PyExc_TypeError,
          "jit: an argument holds a " + TypeName(value) +
              ", which is neither a tensor nor hashable; pass "
              "its contents in lists, tuples, dicts or dataclasses");
  }
  Require(hash != -1);
  key_.push_back(AddressOf(Py_TYPE(value.ptr())) + kStatic);
  key_.push_back(hash);
  statics_.push_back(std::move(value));
}

TpTensors Signature::tensors() {
  for (size_t i = 0; i < objects_.size(); ++i) tensors_[i] = Peek(objects_[i]);
  return {tensors_.data(), tensors_.size()};
}

bool Signature::MatchStatics(nb::handle others) {
  for (size_t i = 0; i < statics_.size(); ++i) {
    const int equal = PyObject_RichCompareBool(PyList_GET_ITEM(others.ptr(), i),
                                               statics_[i].ptr(), Py_EQ);
    Require(equal >= 0);
    if (equal != 0) continue;
    key_.push_back(kAnother);
    return false;
  }
  if (std::ssize(statics_) == PyList_GET_SIZE(others.ptr())) return true;
  const int holds =
      PyObject_IsTrue(PyList_GET_ITEM(others.ptr(), statics_.size()));
  Require(holds >= 0);
  if (holds == 0) key_.push_back(kAnother);
  return holds != 0;
}

nb::list Signature::ListOf(std::span<const nb::object> objects) {
  nb::list list;
  for (const nb::object& object : objects) list.append(object);
  return list;
}

}  // namespace tp::python
