#include "interop/python/base/dtype.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "interop/python/base/invoke.h"
#include "interop/python/base/tensor.h"
#include "interop/python/module.h"

namespace tp::python {
namespace {

struct DType {
  DLDataType value;
  Py_hash_t hash;  // That of its name, which it equals.
};

// There is one object for each dtype, and it is never freed.
std::vector<std::pair<DLDataType, PyObject*>> objects;

// The DType that a name, a type or a dtype of NumPy stands for, or None.
nb::object DtypeNamedBy(nb::handle value) {
  return CallPackage("tensorplug._dtypes", "find_dtype", value);
}

PyObject* CompareDtypes(PyObject* self, PyObject* other, int comparison) {
  if (comparison != Py_EQ && comparison != Py_NE) Py_RETURN_NOTIMPLEMENTED;
  return Slot([&]() -> nb::object {
    const nb::object dtype = Py_IS_TYPE(other, Py_TYPE(self))
                                 ? nb::borrow(other)
                                 : DtypeNamedBy(other);
    if (dtype.is_none()) return nb::borrow(Py_NotImplemented);
    return nb::bool_(dtype.is(self) == (comparison == Py_EQ));
  });
}

Py_hash_t HashDtype(PyObject* self) { return nb::inst_ptr<DType>(self)->hash; }

DLDataType Promote(DLDataType a, DLDataType b) {
  DLDataType result;
  Check(api->dtype_promote(a, b, &result));
  return result;
}

// A Python number counts only if it is of a higher kind than `dtype`.
DLDataType PromoteWithNumber(DLDataType dtype, Kind number) {
  const Kind kind = KindOf(dtype);
  if (number <= kind) return dtype;
  if (number == Kind::kSigned) {
    return kind == Kind::kBool ? kDtypeOf<int64_t> : dtype;
  }
  if (number == Kind::kFloat) return kDtypeOf<double>;
  return kind == Kind::kFloat ? Promote(dtype, kComplex64) : kComplex128;
}

nb::object ResultType(const nb::tuple& values) {
  std::optional<DLDataType> result;
  Kind numbers = Kind::kBool;
  for (const nb::handle value : values) {
    if (const std::optional<Kind> kind = KindOfNumber(value)) {
      numbers = std::max(numbers, *kind);
      continue;
    }
    const DLDataType dtype =
        IsTensor(value) ? Peek(value)->dtype : ToDtype(value, "result_type");
    result = result ? Promote(*result, dtype) : dtype;
  }
  if (!result) {
    Raise(PyExc_ValueError, "result_type: needs a tensor or a dtype");
  }
  return Wrap(PromoteWithNumber(*result, numbers));
}

}  // namespace

Kind KindOf(DLDataType dtype) {
  switch (dtype.code) {
    case kDLBool:
      return Kind::kBool;
    case kDLUInt:
      return Kind::kUnsigned;
    case kDLInt:
      return Kind::kSigned;
    default:
      return std::strstr(api->dtype_name(dtype), "complex") == nullptr
                 ? Kind::kFloat
                 : Kind::kComplex;
  }
}

std::optional<Kind> KindOfNumber(nb::handle value) {
  if (PyBool_Check(value.ptr())) return Kind::kBool;
  if (PyLong_Check(value.ptr())) return Kind::kSigned;
  if (PyFloat_Check(value.ptr())) return Kind::kFloat;
  if (PyComplex_Check(value.ptr())) return Kind::kComplex;
  return std::nullopt;
}

nb::object Wrap(DLDataType dtype) {
  for (const auto& [value, object] : objects) {
    if (value == dtype) return nb::borrow(object);
  }
  throw Error(TP_INTERNAL, "the runtime does not list one of its dtypes");
}

DLDataType ToDtype(nb::handle value, const char* caller) {
  for (const auto& [dtype, object] : objects) {
    if (value.is(object)) return dtype;
  }
  const nb::object dtype =
      CallPackage("tensorplug._dtypes", "to_dtype", caller, value);
  return nb::cast<const DType&>(dtype).value;
}

void BindDtypes(nb::module_& module) {
  const auto name = [](const DType& self) { return NameOf(self.value); };
  static const PyType_Slot kSlots[] = {
      {Py_tp_richcompare, reinterpret_cast<void*>(CompareDtypes)},
      {Py_tp_hash, reinterpret_cast<void*>(HashDtype)},
      {}};
  nb::class_<DType>(module, "DType", nb::is_final(), nb::type_slots(kSlots),
                    "The type of a tensor's elements.")
      .def_prop_ro("name", name, "Such as 'float32'.")
      .def_prop_ro(
          "itemsize", [](const DType& self) { return self.value.bits / 8; },
          "The size of one element in bytes.")
      .def("__str__", name)
      .def("__reduce__", name)
      .def("__repr__",
           [](const DType& self) { return "tensorplug." + NameOf(self.value); })
      .attr("__module__") = "tensorplug";

  nb::dict by_name;
  DLDataType dtype;
  for (size_t i = 0; api->dtype_at(i, &dtype); ++i) {
    const nb::str text(api->dtype_name(dtype));
    objects.emplace_back(
        dtype, nb::cast(DType{dtype, nb::hash(text)}).release().ptr());
    by_name[text] = nb::handle(objects.back().second);
  }
  module.attr("dtypes") = by_name;
  module.def("result_type", ResultType);
}

}  // namespace tp::python
