#include "interop/python/ops/operand.h"

#include <string>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/parameters.h"
#include "interop/python/base/tensor.h"

namespace tp::python {
namespace {

Tensor IntegerScalar(PyObject* value, const TpTensor* peer,
                     const char* caller) {
  int overflow = 0;
  const int64_t narrow = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow == 0) return narrow;
  if (peer != nullptr && KindOf(peer->dtype) >= Kind::kFloat) {
    const double real = PyLong_AsDouble(value);
    if (PyErr_Occurred() == nullptr) return real;
  } else {
    const uint64_t wide = PyLong_AsUnsignedLongLong(value);
    if (PyErr_Occurred() == nullptr) return wide;
  }
  PyErr_Clear();
  throw Error(TP_OUT_OF_RANGE,
              std::string(caller) + ": a Python int does not fit in 64 bits");
}

}  // namespace

nb::object AsArray(nb::handle value, nb::handle dtype, nb::handle device) {
  return CallPackage("tensorplug._conversion", "asarray", value,
                     nb::arg("dtype") = dtype, nb::arg("device") = device);
}

Tensor TryOperand(nb::handle value, const TpTensor* peer, const char* caller) {
  PyObject* object = value.ptr();
  if (IsTensor(value)) return Tensor(Peek(value));
  if (PyBool_Check(object)) return object == Py_True;
  if (PyLong_Check(object)) return IntegerScalar(object, peer, caller);
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  if (PyComplex_Check(object)) {
    const Py_complex number = PyComplex_AsCComplex(object);
    Tensor scalar;
    Check(api->scalar(kComplex128, &number, scalar.out()));
    return scalar;
  }
  if (IsSequence(object) || nb::hasattr(value.type(), "__dlpack__") ||
      nb::hasattr(value.type(), "__array__")) {
    const nb::object device = peer != nullptr ? Wrap(peer->device) : nb::none();
    return ToTensor(AsArray(value, nb::none(), device), caller);
  }
  return {};
}

Tensor ToOperand(nb::handle value, const TpTensor* peer, const char* caller) {
  Tensor operand = TryOperand(value, peer, caller);
  if (!operand) {
    Raise(PyExc_TypeError, std::string(caller) +
                               ": expected a tensor or a number, got " +
                               TypeName(value));
  }
  return operand;
}

}  // namespace tp::python
