// Joins and splits the tensors of composite devices.

#ifndef TENSORPLUG_INTEROP_PYTHON_COMPOSITE_H_
#define TENSORPLUG_INTEROP_PYTHON_COMPOSITE_H_

#include "interop/python/errors.h"

namespace tp::python {

void BindComposites(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_COMPOSITE_H_
