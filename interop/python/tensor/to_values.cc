// Reads a tensor as a Python number, or as nested lists of them.

#include <memory>
#include <string>
#include <utility>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/open_tapes.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/module.h"
#include "interop/python/ops/run.h"
#include "interop/python/tensor/codec.h"

namespace tp::python {
namespace {

nb::object BuildList(const Codec& codec, Ints shape, const char*& element) {
  if (shape.empty()) {
    return Own(
        codec.load(std::exchange(element, element + (codec.dtype.bits / 8))));
  }
  nb::object list = Own(PyList_New(shape[0]));
  for (int64_t i = 0; i < shape[0]; ++i) {
    PyList_SET_ITEM(
        list.ptr(), i,
        BuildList(codec, shape.subspan(1), element).release().ptr());
  }
  return list;
}

nb::object ReadValues(Tensor tensor, bool nested) {
  const Codec& codec = CodecFor(tensor->dtype);
  if (tp_num_elements(tensor.get()) == TP_UNKNOWN_DIM ||
      codec.dtype != tensor->dtype) {
    tensor =
        Run<"astype">({Transfer(tensor, Cpu()).get()}, {Attr(codec.dtype)});
  }
  const size_t size = tp_num_bytes(tensor.get());
  const auto bytes = std::make_unique_for_overwrite<char[]>(size);
  Invoke(IsBrief(tensor.get()), [&] {
    return api->to_host(Context(), tensor.get(), bytes.get(), size);
  });
  const char* element = bytes.get();
  return BuildList(codec, nested ? tensor.shape() : Ints(), element);
}

nb::object OnlyValue(PyObject* self, const char* caller) {
  const Tensor tensor(Peek(self));
  if (tp_num_elements(tensor.get()) != 1) {
    Raise(PyExc_ValueError, std::string(caller) +
                                ": needs exactly one element, got shape " +
                                ShapeText(*tensor.get()));
  }
  return ReadValues(tensor, false);
}

PyObject* ToList(PyObject* self, PyObject* /*unused*/) {
  return Slot(Peek(self)->device,
              [&] { return ReadValues(Tensor(Peek(self)), true); });
}

PyObject* Item(PyObject* self, PyObject* /*unused*/) {
  return Slot(Peek(self)->device, [&] { return OnlyValue(self, "item"); });
}

int Bool(PyObject* self) {
  return Slot(Peek(self)->device,
              [&] { return PyObject_IsTrue(OnlyValue(self, "bool").ptr()); });
}

PyObject* Int(PyObject* self) {
  return Slot(Peek(self)->device,
              [&] { return Own(PyNumber_Long(OnlyValue(self, "int").ptr())); });
}

PyObject* Float(PyObject* self) {
  return Slot(Peek(self)->device, [&] {
    CheckUntracked(Peek(self), "float", "a Python number");
    return Own(PyNumber_Float(OnlyValue(self, "float").ptr()));
  });
}

PyObject* Complex(PyObject* self, PyObject* /*unused*/) {
  return Slot(Peek(self)->device, [&] {
    CheckUntracked(Peek(self), "complex", "a Python number");
    return Own(PyObject_CallOneArg(reinterpret_cast<PyObject*>(&PyComplex_Type),
                                   OnlyValue(self, "complex").ptr()));
  });
}

PyObject* Index(PyObject* self) {
  return Slot([&] {
    const Tensor tensor(Peek(self));
    const Kind kind = KindOf(tensor->dtype);
    if (tensor->rank != 0 ||
        (kind != Kind::kSigned && kind != Kind::kUnsigned)) {
      Raise(PyExc_TypeError, "only a 0-d integer tensor is an index, not " +
                                 NameOf(tensor->dtype) + " of shape " +
                                 ShapeText(*tensor.get()));
    }
    if ((tensor->flags & TP_TENSOR_TRACED) != 0) {
      Raise(
          PyExc_RuntimeError,
          "the tensor is traced, so it cannot be a Python integer, such as "
          "a size or the bound of a slice; to read or write at a traced "
          "position, use an index array: x[:, p + arange(n)] for x[:, p:p+n]");
    }
    return ReadValues(tensor, false);
  });
}

PyObject* Format(PyObject* self, PyObject* spec) {
  return Slot(Peek(self)->device, [&] {
    if (PyObject_IsTrue(spec) == 0) return Own(PyObject_Str(self));
    return Own(PyObject_Format(OnlyValue(self, "format").ptr(), spec));
  });
}

}  // namespace

void AddValueReaders(TypeParts& parts) {
  parts.AddSlot(Py_nb_bool, Bool);
  parts.AddSlot(Py_nb_int, Int);
  parts.AddSlot(Py_nb_float, Float);
  parts.AddSlot(Py_nb_index, Index);
  parts.AddMethod("__complex__", Complex, METH_NOARGS,
                  "__complex__($self, /)\n--\n\ncomplex(self)");
  parts.AddMethod("__format__", Format, METH_O,
                  "__format__($self, spec, /)\n--\n\n"
                  "Given a spec, formats the only element.");
  parts.AddMethod("item", Item, METH_NOARGS,
                  "item($self, /)\n--\n\n"
                  "Returns the only element as a Python number.");
  parts.AddMethod("tolist", ToList, METH_NOARGS,
                  "tolist($self, /)\n--\n\n"
                  "Returns the elements as nested lists of Python numbers.");
}

}  // namespace tp::python
