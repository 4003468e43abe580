#include "interop/python/programs/bind.h"

#include "interop/python/programs/jitted.h"
#include "interop/python/programs/program.h"
#include "interop/python/programs/variable.h"

namespace tp::python {

void BindPrograms(nb::module_& module) {
  BindVariable(module);
  BindTracing(module);
  BindJitted(module);
}

}  // namespace tp::python
