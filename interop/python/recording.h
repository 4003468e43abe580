// A thread's context with its traces and tapes, and Python functions that the
// runtime calls back.

#ifndef TENSORPLUG_INTEROP_PYTHON_RECORDING_H_
#define TENSORPLUG_INTEROP_PYTHON_RECORDING_H_

#include "interop/python/errors.h"

namespace tp::python {

// The settings of the calling thread.
TpContext* Context();

// The thread's calls are recorded from the first of these to the second, in any
// order with other recorders. The second is false if it was not open here.
void OpenRecorder(TpRecorder* recorder);
bool CloseRecorder(TpRecorder* recorder);
bool IsRecording();

// `function` takes a list of tensors and returns a list of tensors or None. It
// runs under the recorders that the runtime gives it, not under the thread's.
// What it raises is raised again by the call that led to it, on this thread.
TpCallback ToCallback(nb::object function);
// The same, for a function that outlives every call of it.
TpCallback LendCallback(nb::handle function);

// Throws what a signal's handler raised while the thread's last call waited, if
// anything. It then frees that call's `error`, which may be null.
void RethrowInterruption(TpError* error);

// Throws what a callback raised on this thread, if that is what `error` stands
// for. It then frees `error`.
void RethrowFromCallback(TpError* error);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_RECORDING_H_
