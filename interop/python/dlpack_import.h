// from_dlpack: asks a producer for its tensor by the best way that it has.

#ifndef TENSORPLUG_INTEROP_PYTHON_DLPACK_IMPORT_H_
#define TENSORPLUG_INTEROP_PYTHON_DLPACK_IMPORT_H_

#include "interop/python/errors.h"

namespace tp::python {

// These take `managed` over. A null `device` is the one that has the memory.
Tensor Import(DLManagedTensorVersioned* managed, TpDevice* device, TpCopy copy);
Tensor Import(DLManagedTensor* managed, TpDevice* device, TpCopy copy);

void BindDlpackImport(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_DLPACK_IMPORT_H_
