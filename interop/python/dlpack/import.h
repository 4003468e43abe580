// Takes DLPack structs and capsules over. A null `device` is the one that has
// the memory.

#ifndef TENSORPLUG_INTEROP_PYTHON_DLPACK_IMPORT_H_
#define TENSORPLUG_INTEROP_PYTHON_DLPACK_IMPORT_H_

#include <cstdint>
#include <string>

#include "interop/python/base/errors.h"

namespace tp::python {

Tensor Import(DLManagedTensorVersioned* managed, TpDevice* device, TpCopy copy);
// The legacy struct cannot say whether its memory may be written to, so the
// tensor then gets `legacy_flag`, unless that is 0.
Tensor ImportCapsule(PyObject* capsule, TpDevice* device, TpCopy copy,
                     uint32_t legacy_flag);

// Raises a BufferError of from_dlpack.
[[noreturn]] void RefuseImport(const std::string& reason);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_DLPACK_IMPORT_H_
