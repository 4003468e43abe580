// The Python function of a row of the op table.

#ifndef TENSORPLUG_INTEROP_PYTHON_OP_FUNCTION_H_
#define TENSORPLUG_INTEROP_PYTHON_OP_FUNCTION_H_

#include "interop/python/errors.h"

namespace tp::python {

void BindOpFunctions(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_OP_FUNCTION_H_
