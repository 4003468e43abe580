// Taking the GIL, on any thread and at any time.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_GIL_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_GIL_H_

#include <unistd.h>

#include "interop/python/base/errors.h"

namespace tp::python {

// Runs `acquire`, which takes the GIL. CPython ends a thread that asks for it
// during shutdown by unwinding its stack, which aborts the process in C++
// frames, so such a thread is parked instead.
template <typename Acquire>
void AcquireOrPark(Acquire&& acquire) {
  try {
    acquire();
  } catch (...) {
    while (true) pause();
  }
}

// Holds the GIL.
class Gil {
 public:
  Gil() {
    AcquireOrPark([this] { state_ = PyGILState_Ensure(); });
  }
  ~Gil() { PyGILState_Release(state_); }
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;

 private:
  PyGILState_STATE state_{};
};

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_GIL_H_
