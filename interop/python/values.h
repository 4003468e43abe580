// Python numbers, and nested lists of them, to tensors and back.

#ifndef TENSORPLUG_INTEROP_PYTHON_VALUES_H_
#define TENSORPLUG_INTEROP_PYTHON_VALUES_H_

#include "interop/python/tensor.h"

namespace tp::python {

void AddValueReaders(TypeParts& parts);
void BindValues(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_VALUES_H_
