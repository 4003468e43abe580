#include "interop/python/tensor.h"

#include <structmember.h>

#include <array>
#include <cstddef>
#include <string_view>
#include <utility>

#include "interop/python/call.h"
#include "interop/python/device.h"
#include "interop/python/dtype.h"

namespace tp::python {

PyTypeObject* tensor_type = nullptr;

namespace {

// Objects for reuse, guarded by the GIL. Most tensors are temporaries.
std::array<TensorObject*, 16> spare_objects;
size_t num_spare_objects = 0;

void Deallocate(PyObject* self) {
  auto* object = reinterpret_cast<TensorObject*>(self);
  if (object->weak_references != nullptr) PyObject_ClearWeakRefs(self);
  KeepingError([&] { api->release(object->tensor); });
  if (num_spare_objects < spare_objects.size()) {
    spare_objects[num_spare_objects++] = object;
  } else {
    PyObject_Free(self);
  }
  Py_DECREF(tensor_type);
}

nb::object WrapDim(int64_t dim) {
  return dim == TP_UNKNOWN_DIM ? nb::none() : Own(PyLong_FromLongLong(dim));
}

nb::object Shape(const TpTensor& tensor) {
  nb::object shape = Own(PyTuple_New(tensor.rank));
  for (int32_t i = 0; i < tensor.rank; ++i) {
    PyTuple_SET_ITEM(shape.ptr(), i, WrapDim(tensor.shape[i]).release().ptr());
  }
  return shape;
}

nb::object Rank(const TpTensor& tensor) { return nb::int_(tensor.rank); }
nb::object Size(const TpTensor& tensor) {
  return WrapDim(tp_num_elements(&tensor));
}
nb::object Dtype(const TpTensor& tensor) { return Wrap(tensor.dtype); }
nb::object DeviceOf(const TpTensor& tensor) { return Wrap(tensor.device); }

nb::object MatrixTranspose(const TpTensor& tensor) {
  static const TpOp* const kOp = FindOp("matrix_transpose");
  return Wrap(Run(kOp, {&tensor}));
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

PyObject* Repr(PyObject* self) {
  return Slot([&] {
    const Tensor tensor(Peek(self));
    std::string text;
    Invoke(false, [&] {
      return api->print(Context(), tensor.get(), TP_PRINT_ALL, SinkTo(text));
    });
    return Own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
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
template <const char* Module, const char* Name>
PyObject* PackageMethod(PyObject* self, PyObject* args, PyObject* keywords) {
  return Slot([&] {
    const nb::object function = nb::module_::import_(Module).attr(Name);
    const nb::object method = Own(PyMethod_New(function.ptr(), self));
    return Own(PyObject_Call(method.ptr(), args, keywords));
  });
}
constexpr char kNumpy[] = "tensorplug._numpy";
constexpr char kToArray[] = "to_array";
constexpr char kApplyUfunc[] = "apply_ufunc";
constexpr char kPickling[] = "tensorplug._pickling";
constexpr char kCopy[] = "copy";
constexpr char kReduce[] = "reduce";

PyGetSetDef properties[] = {
    {"shape", Property<Shape>, nullptr,
     "The dimensions; None for one that differs between components."},
    {"ndim", Property<Rank>, nullptr, "The number of dimensions."},
    {"size", Property<Size>, nullptr,
     "The number of elements; None if a dimension is."},
    {"dtype", Property<Dtype>, nullptr, "The type of the elements."},
    {"device", Property<DeviceOf>, nullptr, "The device that holds it."},
    {"T", Property<Transpose>, nullptr, "The transpose of a matrix."},
    {"mT", Property<MatrixTranspose>, nullptr,
     "The tensor with its last two axes swapped."},
    {},
};

PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references),
     READONLY},
    {},
};

}  // namespace

Tensor ToTensor(nb::handle value, const char* caller) {
  if (!IsTensor(value)) {
    Raise(PyExc_TypeError,
          std::string(caller) + ": expected a tensor, got " + TypeName(value));
  }
  return Tensor(Peek(value));
}

nb::object Wrap(Tensor tensor) {
  TensorObject* object = nullptr;
  if (num_spare_objects > 0) {
    object = spare_objects[--num_spare_objects];
    PyObject_Init(&object->base, tensor_type);
  } else {
    object = PyObject_New(TensorObject, tensor_type);
    Require(object != nullptr);
  }
  object->tensor = tensor.release();
  object->weak_references = nullptr;
  return nb::steal(&object->base);
}

void Rebind(nb::handle object, Tensor tensor) {
  api->release(std::exchange(
      reinterpret_cast<TensorObject*>(object.ptr())->tensor, tensor.release()));
}

std::string ShapeText(const TpTensor& tensor) {
  return nb::repr(Shape(tensor)).c_str();
}

void BindTensor(nb::module_& module, TypeParts parts) {
  constexpr int kKeywords = METH_VARARGS | METH_KEYWORDS;
  parts.AddMethod("to_device", ToDeviceMethod, kKeywords,
                  "to_device($self, device, /, *, stream=None)\n--\n\n"
                  "Returns the tensor on a device, copying only if needed.");
  parts.AddMethod("__array_namespace__", Namespace, kKeywords,
                  "__array_namespace__($self, /, *, api_version=None)\n--\n\n"
                  "Returns the tensorplug module.");
  parts.AddMethod("__array__", PackageMethod<kNumpy, kToArray>, kKeywords,
                  "__array__($self, /, dtype=None, copy=None)\n--\n\n"
                  "Returns a NumPy array, sharing memory where it can.");
  parts.AddMethod("__array_ufunc__", PackageMethod<kNumpy, kApplyUfunc>,
                  kKeywords,
                  "__array_ufunc__($self, ufunc, method, /, *inputs, **kwargs)"
                  "\n--\n\nKeeps `array + tensor` on the tensor's device.");
  parts.AddMethod("__copy__", PackageMethod<kPickling, kCopy>, kKeywords,
                  "__copy__($self, /)\n--\n\nCopies the values.");
  parts.AddMethod("__deepcopy__", PackageMethod<kPickling, kCopy>, kKeywords,
                  "__deepcopy__($self, memo, /)\n--\n\nCopies the values.");
  parts.AddMethod("__reduce__", PackageMethod<kPickling, kReduce>, kKeywords,
                  "__reduce__($self, /)\n--\n\n"
                  "Pickles the values and the device's spec.");
  parts.methods.push_back({});
  // The type points into the list of methods for good.
  auto* methods = new std::vector<PyMethodDef>(std::move(parts.methods));

  parts.AddSlot(Py_tp_dealloc, Deallocate);
  parts.AddSlot(Py_tp_repr, Repr);
  parts.AddSlot(Py_tp_getset, properties);
  parts.AddSlot(Py_tp_members, members);
  parts.AddSlot(Py_tp_methods, methods->data());
  static char doc[] = "An array on a device. Make one with tensorplug.asarray.";
  parts.AddSlot(Py_tp_doc, doc);
  parts.slots.push_back({});
  PyType_Spec spec = {
      .name = "tensorplug.Tensor",
      .basicsize = sizeof(TensorObject),
      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      .slots = parts.slots.data()};
  nb::object type = Own(PyType_FromSpec(&spec));
  module.attr("Tensor") = type;
  tensor_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

}  // namespace tp::python
