#include "interop/python/gradients/bind.h"

namespace tp::python {

void BindGradients(nb::module_&) {}

}  // namespace tp::python
