#include "interop/python/values.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "interop/python/arguments.h"
#include "interop/python/call.h"
#include "interop/python/device.h"
#include "interop/python/dtype.h"

namespace tp::python {
namespace {

template <typename T>
constexpr bool kIsComplex = !std::is_arithmetic_v<T>;

template <typename T>
constexpr DLDataType DtypeOf() {
  if constexpr (kIsComplex<T>) {
    return {kDLComplex, sizeof(T) * 8, 1};
  } else {
    return kDtypeOf<T>;
  }
}

// ------------------------------------------------------- One element ----

template <typename T>
T ToInteger(PyObject* number) {
  // Floats are truncated, and NaN or an infinity raises.
  const nb::object integer = Own(PyNumber_Long(number));
  int overflow = 0;
  const int64_t narrow = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0 && std::in_range<T>(narrow)) return static_cast<T>(narrow);
  if (overflow > 0 && std::is_same_v<T, uint64_t>) {
    const uint64_t wide = PyLong_AsUnsignedLongLong(integer.ptr());
    if (PyErr_Occurred() == nullptr) return static_cast<T>(wide);
    PyErr_Clear();
  }
  throw Error(
      TP_OUT_OF_RANGE,
      "asarray: " + (overflow == 0 ? std::to_string(narrow) : "a Python int") +
          " is out of range for " + NameOf(kDtypeOf<T>));
}

template <typename T>
void Store(PyObject* number, void* element) {
  T value;
  if constexpr (std::is_same_v<T, bool>) {
    value = PyObject_IsTrue(number) > 0;
  } else if constexpr (std::is_integral_v<T>) {
    value = ToInteger<T>(number);
  } else if constexpr (kIsComplex<T>) {
    const Py_complex parts = PyComplex_AsCComplex(number);
    value = T(std::complex<double>(parts.real, parts.imag));
  } else {
    value = static_cast<T>(PyFloat_AsDouble(number));
  }
  Require(PyErr_Occurred() == nullptr);
  std::memcpy(element, &value, sizeof value);
}

template <typename T>
PyObject* Load(const void* element) {
  // Foreign memory may hold any byte for a bool.
  std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> value;
  std::memcpy(&value, element, sizeof value);
  if constexpr (std::is_same_v<T, bool>) {
    return PyBool_FromLong(value);
  } else if constexpr (kIsComplex<T>) {
    return PyComplex_FromDoubles(value.real(), value.imag());
  } else if constexpr (std::is_floating_point_v<T>) {
    return PyFloat_FromDouble(value);
  } else if constexpr (std::is_signed_v<T>) {
    return PyLong_FromLongLong(value);
  } else {
    return PyLong_FromUnsignedLongLong(value);
  }
}

struct Codec {
  DLDataType dtype;
  void (*store)(PyObject* number, void* element);
  PyObject* (*load)(const void* element);
};

template <typename... T>
constexpr Codec kCodecsOf[] = {{DtypeOf<T>(), Store<T>, Load<T>}...};

// A dtype with no C++ type gets the widest of its kind, for the CPU to cast.
const Codec& CodecFor(DLDataType dtype) {
  for (const Codec& codec :
       kCodecsOf<bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t,
                 uint32_t, uint64_t, float, double, std::complex<float>,
                 std::complex<double>>) {
    if (codec.dtype == dtype) return codec;
  }
  return CodecFor(KindOf(dtype) == Kind::kComplex ? kComplex128
                                                  : kDtypeOf<double>);
}

Tensor Cast(const Tensor& tensor, DLDataType dtype) {
  static const TpOp* const kOp = FindOp("astype");
  return Run(kOp, {tensor.get()}, {Attr(dtype)});
}

// ------------------------------------------------- Python to a tensor ----

// The numbers of a nest of lists, in row-major order.
class Nest {
 public:
  // False if it holds something that is neither a number nor a sequence.
  bool Gather(PyObject* value, size_t depth) {
    if (const std::optional<Kind> kind = KindOfNumber(value)) {
      if (depth != shape_.size()) RefuseRagged(depth);
      kind_ = std::max(kind_, *kind);
      numbers_.push_back(nb::borrow(value));
      rank_known_ = true;
      return true;
    }
    if (!PyList_Check(value) && !PyTuple_Check(value) &&
        !PyRange_Check(value)) {
      return false;
    }
    const nb::object items = Own(PySequence_Tuple(value));
    const Py_ssize_t size = PyTuple_GET_SIZE(items.ptr());
    if (depth == TP_MAX_RANK) {
      Raise(PyExc_ValueError, "asarray: the lists nest more than " +
                                  std::to_string(TP_MAX_RANK) + " deep");
    }
    if (!rank_known_) shape_.push_back(size);
    if (depth >= shape_.size() || shape_[depth] != size) RefuseRagged(depth);
    rank_known_ |= size == 0;
    for (Py_ssize_t i = 0; i < size; ++i) {
      if (!Gather(PyTuple_GET_ITEM(items.ptr(), i), depth + 1)) return false;
    }
    return true;
  }

  DLDataType DefaultDtype(const TpDevice& device) const {
    const auto first_held = [&](DLDataType wide, DLDataType narrow) {
      return Holds(device, wide) ? wide : narrow;
    };
    if (kind_ == Kind::kComplex) return first_held(kComplex128, kComplex64);
    if (kind_ == Kind::kFloat || numbers_.empty()) {
      return first_held(kDtypeOf<double>, kDtypeOf<float>);
    }
    return kind_ == Kind::kBool
               ? kDtypeOf<bool>
               : first_held(kDtypeOf<int64_t>, kDtypeOf<int32_t>);
  }

  Tensor ToTensor(DLDataType dtype, TpDevice* device) const {
    const Kind kind = KindOf(dtype);
    if (kind_ == Kind::kComplex && kind != kind_ && kind != Kind::kBool) {
      Raise(PyExc_TypeError,
            "asarray: complex numbers do not convert to " + NameOf(dtype));
    }
    const Codec& codec = CodecFor(dtype);
    const size_t size = codec.dtype.bits / 8;
    const auto bytes =
        std::make_unique_for_overwrite<char[]>(numbers_.size() * size);
    for (size_t i = 0; i < numbers_.size(); ++i) {
      codec.store(numbers_[i].ptr(), &bytes[i * size]);
    }
    TpDevice* first = codec.dtype == dtype ? device : Cpu();
    Tensor tensor;
    // Gathering the numbers held the GIL for longer than the CPU's copy will.
    Invoke(IsCpu(first), [&] {
      return api->from_host(Context(), first, codec.dtype,
                            {shape_.data(), shape_.size()}, bytes.get(),
                            tensor.out());
    });
    return codec.dtype == dtype ? tensor
                                : Transfer(Cast(tensor, dtype), device);
  }

 private:
  [[noreturn]] static void RefuseRagged(size_t depth) {
    Raise(PyExc_ValueError, "asarray: the lists are ragged at dimension " +
                                std::to_string(depth));
  }

  std::vector<int64_t> shape_;
  bool rank_known_ = false;
  std::vector<nb::object> numbers_;
  Kind kind_ = Kind::kBool;
};

nb::object FromValues(nb::handle values, nb::handle dtype, nb::handle spec) {
  Nest nest;
  if (!nest.Gather(values.ptr(), 0)) return nb::none();
  TpDevice* device = ToDevice(spec);
  return Wrap(nest.ToTensor(
      dtype.is_none() ? nest.DefaultDtype(*device) : ToDtype(dtype, "asarray"),
      device));
}

nb::object FromBytes(const nb::bytes& data, nb::handle dtype_object,
                     const nb::tuple& dims, nb::handle spec) {
  const DLDataType dtype = ToDtype(dtype_object, "unpickle");
  TpDevice* device = ToDevice(spec);
  std::vector<int64_t> shape;
  nb::object size = nb::int_(dtype.bits / 8);
  for (const nb::handle dim : dims) {
    shape.push_back(ToInt(dim, "unpickle", "shape"));
    size = size * nb::int_(shape.back());
  }
  if (!size.equal(nb::int_(data.size()))) {
    Raise(PyExc_ValueError, "unpickle: the bytes do not match the shape");
  }
  const char* bytes = data.c_str();
  Tensor tensor;
  Invoke(false, [&] {
    return api->from_host(Context(), device, dtype,
                          {shape.data(), shape.size()}, bytes, tensor.out());
  });
  return Wrap(std::move(tensor));
}

// ------------------------------------------------- A tensor to Python ----

nb::object ToBytes(nb::handle object) {
  Tensor tensor = ToTensor(object, "pickle");
  if (tp_num_elements(tensor.get()) == TP_UNKNOWN_DIM) {
    tensor = Transfer(tensor, Cpu());
  }
  const size_t size = tp_num_bytes(tensor.get());
  nb::object data = Own(PyBytes_FromStringAndSize(nullptr, size));
  char* bytes = PyBytes_AS_STRING(data.ptr());
  Invoke(IsBrief(tensor.get()),
         [&] { return api->to_host(Context(), tensor.get(), bytes, size); });
  return data;
}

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
    tensor = Cast(Transfer(tensor, Cpu()), codec.dtype);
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
  return Slot([&] { return ReadValues(Tensor(Peek(self)), true); });
}

PyObject* Item(PyObject* self, PyObject* /*unused*/) {
  return Slot([&] { return OnlyValue(self, "item"); });
}

int Bool(PyObject* self) {
  return Slot([&] { return PyObject_IsTrue(OnlyValue(self, "bool").ptr()); });
}

PyObject* Int(PyObject* self) {
  return Slot([&] { return Own(PyNumber_Long(OnlyValue(self, "int").ptr())); });
}

PyObject* Float(PyObject* self) {
  return Slot(
      [&] { return Own(PyNumber_Float(OnlyValue(self, "float").ptr())); });
}

PyObject* Complex(PyObject* self, PyObject* /*unused*/) {
  return Slot([&] {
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
    return ReadValues(tensor, false);
  });
}

PyObject* Format(PyObject* self, PyObject* spec) {
  return Slot([&] {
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

void BindValues(nb::module_& module) {
  module.def("from_values", FromValues, nb::arg(), nb::arg().none(),
             nb::arg().none());
  module.def("from_bytes", FromBytes);
  module.def("to_bytes", ToBytes);
}

}  // namespace tp::python
