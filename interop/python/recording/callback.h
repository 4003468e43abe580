// Python functions that the runtime calls back.

#ifndef TENSORPLUG_INTEROP_PYTHON_RECORDING_CALLBACK_H_
#define TENSORPLUG_INTEROP_PYTHON_RECORDING_CALLBACK_H_

#include "interop/python/base/errors.h"

namespace tp::python {

// `function` takes a list of tensors and returns a list of tensors or None. It
// runs under the recorders that the runtime gives it, not under the thread's.
// What it raises is raised again by the call that led to it, on this thread.
TpCallback ToCallback(nb::object function);
// The same, for the function of a host call, which outlives every call of it.
TpCallback LendCallback(nb::handle function);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_RECORDING_CALLBACK_H_
