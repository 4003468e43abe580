#ifndef TENSORPLUG_INTEROP_PYTHON_GRADIENTS_BIND_H_
#define TENSORPLUG_INTEROP_PYTHON_GRADIENTS_BIND_H_

#include "interop/python/errors.h"

namespace tp::python {

void BindGradients(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_GRADIENTS_BIND_H_
