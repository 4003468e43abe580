// Asks a producer of any age for its tensor, through __dlpack__.

#ifndef TENSORPLUG_INTEROP_PYTHON_DLPACK_PROTOCOL_H_
#define TENSORPLUG_INTEROP_PYTHON_DLPACK_PROTOCOL_H_

#include <cstdint>

#include "interop/python/base/errors.h"

namespace tp::python {

// The tuple to pass as `max_version`, borrowed.
PyObject* OurVersion();

// The last three parameters are those of ImportCapsule.
Tensor ImportByMethod(PyObject* source, TpDevice* device, TpCopy copy,
                      uint32_t legacy_flag);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_DLPACK_PROTOCOL_H_
