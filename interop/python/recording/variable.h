// tensorplug.Variable.

#ifndef TENSORPLUG_INTEROP_PYTHON_RECORDING_VARIABLE_H_
#define TENSORPLUG_INTEROP_PYTHON_RECORDING_VARIABLE_H_

#include "interop/python/base/errors.h"

namespace tp::python {

// The variable of a Variable object, which owns it; null for any other object.
TpVariable* AsVariable(nb::handle value);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_RECORDING_VARIABLE_H_
