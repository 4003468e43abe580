#include "interop/python/programs/bind.h"

namespace tp::python {

void BindPrograms(nb::module_&) {}

}  // namespace tp::python
