// tensorplug.Variable.

#ifndef TENSORPLUG_INTEROP_PYTHON_PROGRAMS_VARIABLE_H_
#define TENSORPLUG_INTEROP_PYTHON_PROGRAMS_VARIABLE_H_

#include "interop/python/errors.h"

namespace tp::python {

// The variable of a Variable object, which owns it; null for any other object.
TpVariable* AsVariable(nb::handle value);

void BindVariable(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_PROGRAMS_VARIABLE_H_
