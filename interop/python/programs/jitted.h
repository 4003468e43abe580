// What tensorplug.jit returns. It is a plain CPython type, so that a call like
// an earlier one runs no Python code; tensorplug._jit does the rest.

#ifndef TENSORPLUG_INTEROP_PYTHON_PROGRAMS_JITTED_H_
#define TENSORPLUG_INTEROP_PYTHON_PROGRAMS_JITTED_H_

#include "interop/python/errors.h"

namespace tp::python {

void BindJitted(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_PROGRAMS_JITTED_H_
