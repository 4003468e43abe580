// Asks a producer of any age for its tensor, through __dlpack__.

#ifndef TENSORPLUG_INTEROP_PYTHON_DLPACK_PROTOCOL_H_
#define TENSORPLUG_INTEROP_PYTHON_DLPACK_PROTOCOL_H_

#include "interop/python/base/errors.h"

namespace tp::python {

// The tuple to pass as `max_version`, borrowed.
PyObject* OurVersion();

// A null `device` is the one that has the memory.
Tensor ImportByMethod(PyObject* source, TpDevice* device, TpCopy copy);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_DLPACK_PROTOCOL_H_
