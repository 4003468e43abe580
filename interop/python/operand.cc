#include "interop/python/operand.h"

#include <string>

#include "interop/python/call.h"
#include "interop/python/device.h"
#include "interop/python/dtype.h"
#include "interop/python/tensor.h"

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
  if (PyList_Check(object) || PyTuple_Check(object) ||
      nb::hasattr(value.type(), "__dlpack__") ||
      nb::hasattr(value.type(), "__array__")) {
    const nb::object device = peer != nullptr ? Wrap(peer->device) : nb::none();
    return ToTensor(CallPackage("tensorplug._conversion", "asarray", value,
                                nb::arg("device") = device),
                    caller);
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
