// The arithmetic, bitwise and comparison operators of a Tensor.

#ifndef TENSORPLUG_INTEROP_PYTHON_OPERATORS_H_
#define TENSORPLUG_INTEROP_PYTHON_OPERATORS_H_

#include "interop/python/tensor.h"

namespace tp::python {

void AddOperators(TypeParts& parts);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_OPERATORS_H_
