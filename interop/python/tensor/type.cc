// tensorplug.Tensor: its attributes, and the methods of no other subject.

#include <cstddef>
#include <string>
#include <string_view>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/module.h"
#include "interop/python/ops/run.h"

namespace tp::python {
namespace {

nb::object Shape(const TpTensor& tensor) { return WrapShape(ShapeOf(tensor)); }
nb::object Rank(const TpTensor& tensor) { return nb::int_(tensor.rank); }
nb::object Size(const TpTensor& tensor) {
  return WrapDim(tp_num_elements(&tensor));
}
nb::object Dtype(const TpTensor& tensor) { return Wrap(tensor.dtype); }
nb::object DeviceOf(const TpTensor& tensor) { return Wrap(tensor.device); }

nb::object MatrixTranspose(const TpTensor& tensor) {
  return Wrap(Run<"matrix_transpose">({&tensor}));
}

nb::object Transpose(const TpTensor& tensor) {
  if (tensor.rank != 2) {
    Raise(PyExc_ValueError, "T: needs two dimensions, got shape " +
                                ShapeText(tensor) + "; use mT or permute_dims");
  }
  return MatrixTranspose(tensor);
}

template <nb::object (*Get)(const TpTensor&)>
PyObject* Property(PyObject* self, void* /*closure*/) {
  return Slot([&] { return Get(*Tensor(Peek(self)).get()); });
}

// For a getter that only runs an op, which keeps its input alive by itself.
template <nb::object (*Get)(const TpTensor&)>
PyObject* ViewProperty(PyObject* self, void* /*closure*/) {
  return Slot([&] { return Get(*Peek(self)); });
}

PyObject* Repr(PyObject* self) {
  return Slot([&] {
    const Tensor tensor(Peek(self));
    return InvokeForText(api->print, tensor.get(), TP_PRINT_ALL);
  });
}

PyObject* ToDeviceMethod(PyObject* self, PyObject* args, PyObject* keywords) {
  return Slot([&] {
    static const char* names[] = {"", "stream", nullptr};
    PyObject* spec = nullptr;
    PyObject* stream = Py_None;
    Require(PyArg_ParseTupleAndKeywords(args, keywords, "O|$O:to_device",
                                        const_cast<char**>(names), &spec,
                                        &stream) != 0);
    if (stream != Py_None) {
      Raise(PyExc_ValueError,
            "to_device: a device orders its own work; stream must be None");
    }
    TpDevice* device = ToDevice(spec);
    if (device == Peek(self)->device) return nb::borrow(self);
    return Wrap(Transfer(Tensor(Peek(self)), device));
  });
}

PyObject* Namespace(PyObject* /*self*/, PyObject* args, PyObject* keywords) {
  return Slot([&]() -> nb::object {
    static const char* names[] = {"api_version", nullptr};
    const char* version = nullptr;
    Require(
        PyArg_ParseTupleAndKeywords(args, keywords, "|$z:__array_namespace__",
                                    const_cast<char**>(names), &version) != 0);
    for (const std::string_view known :
         {"2021.12", "2022.12", "2023.12", "2024.12", "2025.12"}) {
      if (version == nullptr || version == known) {
        return nb::module_::import_("tensorplug");
      }
    }
    Raise(PyExc_ValueError,
          std::string("__array_namespace__: unknown api_version ") + version);
  });
}

// A method whose body is a function of one of the package's modules.
template <Literal kModule, Literal kName>
PyObject* PackageMethod(PyObject* self, PyObject* args, PyObject* keywords) {
  return Slot([&] {
    const nb::object function =
        nb::module_::import_(kModule.text).attr(kName.text);
    const nb::object method = Own(PyMethod_New(function.ptr(), self));
    return Own(PyObject_Call(method.ptr(), args, keywords));
  });
}

void AddProperties(TypeParts& parts) {
  parts.AddProperty(
      "shape", Property<Shape>,
      "The dimensions; None for one that differs between components.");
  parts.AddProperty("ndim", Property<Rank>, "The number of dimensions.");
  parts.AddProperty("size", Property<Size>,
                    "The number of elements; None if a dimension is.");
  parts.AddProperty("dtype", Property<Dtype>, "The type of the elements.");
  parts.AddProperty("device", Property<DeviceOf>, "The device that holds it.");
  parts.AddProperty("T", Property<Transpose>, "The transpose of a matrix.");
  parts.AddProperty("mT", ViewProperty<MatrixTranspose>,
                    "The tensor with its last two axes swapped.");
}

void AddMethods(TypeParts& parts) {
  constexpr int kKeywords = METH_VARARGS | METH_KEYWORDS;
  constexpr Literal kNumpy = "tensorplug._numpy";
  constexpr Literal kPickling = "tensorplug._pickling";
  parts.AddMethod("to_device", ToDeviceMethod, kKeywords,
                  "to_device($self, device, /, *, stream=None)\n--\n\n"
                  "Returns the tensor on a device, copying only if needed.");
  parts.AddMethod("__array_namespace__", Namespace, kKeywords,
                  "__array_namespace__($self, /, *, api_version=None)\n--\n\n"
                  "Returns the tensorplug module.");
  parts.AddMethod("__array__", PackageMethod<kNumpy, "to_array">, kKeywords,
                  "__array__($self, /, dtype=None, copy=None)\n--\n\n"
                  "Returns a NumPy array, sharing memory where it can.");
  parts.AddMethod("__array_ufunc__", PackageMethod<kNumpy, "apply_ufunc">,
                  kKeywords,
                  "__array_ufunc__($self, ufunc, method, /, *inputs, **kwargs)"
                  "\n--\n\nKeeps `array + tensor` on the tensor's device.");
  parts.AddMethod("__array_function__", PackageMethod<kNumpy, "apply_function">,
                  kKeywords,
                  "__array_function__($self, func, types, args, kwargs, /)"
                  "\n--\n\nHas `numpy.sum(tensor)` give NumPy's own result.");
  parts.AddMethod("__copy__", PackageMethod<kPickling, "copy">, kKeywords,
                  "__copy__($self, /)\n--\n\nCopies the values.");
  parts.AddMethod("__deepcopy__", PackageMethod<kPickling, "copy">, kKeywords,
                  "__deepcopy__($self, memo, /)\n--\n\nCopies the values.");
  parts.AddMethod("__reduce__", PackageMethod<kPickling, "reduce">, kKeywords,
                  "__reduce__($self, /)\n--\n\n"
                  "Pickles the values and the device's spec.");
}

}  // namespace

void BindTensor(nb::module_& module, TypeParts& parts) {
  static char doc[] = "An array on a device. Make one with tensorplug.asarray.";
  parts.AddSlot(Py_tp_doc, doc);
  parts.AddSlot(Py_tp_dealloc, DeallocateTensor);
  parts.AddSlot(Py_tp_repr, Repr);
  parts.AddOffset("__weaklistoffset__",
                  offsetof(TensorObject, weak_references));
  AddProperties(parts);
  AddMethods(parts);
  tensor_type = parts.Finish(module, "tensorplug.Tensor", sizeof(TensorObject),
                             Py_TPFLAGS_DISALLOW_INSTANTIATION);
}

}  // namespace tp::python
