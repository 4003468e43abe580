// Takes DLPack structs and capsules over. A null `device` is the one that has
// the memory.

#ifndef TENSORPLUG_INTEROP_PYTHON_DLPACK_IMPORT_H_
#define TENSORPLUG_INTEROP_PYTHON_DLPACK_IMPORT_H_

#include <string>

#include "interop/python/base/errors.h"

namespace tp::python {

Tensor Import(DLManagedTensorVersioned* managed, TpDevice* device, TpCopy copy);
Tensor ImportCapsule(PyObject* capsule, TpDevice* device, TpCopy copy);

// Raises a BufferError of from_dlpack.
[[noreturn]] void RefuseImport(const std::string& reason);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_DLPACK_IMPORT_H_
