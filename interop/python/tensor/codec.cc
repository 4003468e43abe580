#include "interop/python/tensor/codec.h"

#include <complex>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>

#include "interop/python/base/dtype.h"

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

template <typename... T>
constexpr Codec kCodecsOf[] = {{DtypeOf<T>(), Store<T>, Load<T>}...};

}  // namespace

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

}  // namespace tp::python
