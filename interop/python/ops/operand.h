// Turns the Python values that stand beside tensors into an op's inputs.

#ifndef TENSORPLUG_INTEROP_PYTHON_OPS_OPERAND_H_
#define TENSORPLUG_INTEROP_PYTHON_OPS_OPERAND_H_

#include "interop/python/base/errors.h"

namespace tp::python {

// tensorplug.asarray.
nb::object AsArray(nb::handle value, nb::handle dtype, nb::handle device);

// Converts a Tensor, a Python number, or a sequence or another library's array,
// which goes to the device of `peer` if that is not null. Gives an empty handle
// for anything else.
Tensor TryOperand(nb::handle value, const TpTensor* peer, const char* caller);

// The same, with a TypeError for anything else.
Tensor ToOperand(nb::handle value, const TpTensor* peer, const char* caller);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_OPS_OPERAND_H_
