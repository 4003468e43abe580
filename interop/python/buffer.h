// The buffer protocol, in both directions, on top of DLPack.

#ifndef TENSORPLUG_INTEROP_PYTHON_BUFFER_H_
#define TENSORPLUG_INTEROP_PYTHON_BUFFER_H_

#include "interop/python/tensor.h"

namespace tp::python {

void AddBufferExport(TypeParts& parts);
void BindBufferImport(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BUFFER_H_
