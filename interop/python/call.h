// Calls into the runtime, and when to release the GIL.

#ifndef TENSORPLUG_INTEROP_PYTHON_CALL_H_
#define TENSORPLUG_INTEROP_PYTHON_CALL_H_

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "interop/python/errors.h"
#include "interop/python/recording.h"

namespace tp::python {

// Whether a pass over these inputs, broadcast together, is over sooner than
// another thread could make use of the GIL.
bool IsBrief(std::span<const TpTensor* const> inputs);
inline bool IsBrief(const TpTensor* tensor) { return IsBrief({&tensor, 1}); }

// Runs `acquire`, which takes the GIL. CPython ends a thread that asks for it
// during shutdown by unwinding its stack, which aborts the process in C++
// frames, so such a thread is parked instead.
void AcquireOrPark(void (*acquire)(void*), void* argument);

// Holds the GIL, from any thread.
class Gil {
 public:
  Gil();
  ~Gil() { PyGILState_Release(state_); }
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;

 private:
  PyGILState_STATE state_{};
};

// Grows by one for each brief call, and by kLongWork for any other. How much it
// grows during a trace tells whether the program will be brief too. Guarded by
// the GIL.
inline uint64_t work_done = 0;
inline constexpr uint64_t kLongWork = 16;

// Makes one runtime call, without the GIL unless it is `brief`, and throws its
// error. The caller holds its own reference to each tensor involved, because
// another thread's write may rebind the Python object meanwhile.
template <typename Body>
void Invoke(bool brief, Body&& body) {
  work_done += brief ? 1 : kLongWork;
  PyThreadState* thread = brief ? nullptr : PyEval_SaveThread();
  TpError* error = body();
  if (!brief) {
    AcquireOrPark(
        [](void* state) {
          PyEval_RestoreThread(static_cast<PyThreadState*>(state));
        },
        thread);
    RethrowInterruption(error);
  }
  if (error != nullptr) [[unlikely]] {
    RethrowFromCallback(error);
  }
  Check(error);
  IssueWarnings();
}

// Calls a function of the package that is written in Python.
template <typename... Args>
nb::object CallPackage(const char* module, const char* function,
                       Args&&... args) {
  return nb::module_::import_(module).attr(function)(
      std::forward<Args>(args)...);
}

const TpOp* FindOp(const char* name);

// Runs an op. The inputs may be borrowed from Python objects.
void Run(const TpCall& call);
Tensor Run(const TpOp* op, std::initializer_list<const TpTensor*> inputs,
           std::initializer_list<TpAttr> attrs = {});

Tensor Transfer(const Tensor& tensor, TpDevice* device,
                TpCopy copy = TP_COPY_IF_NEEDED);

// From an iterable of Tensor objects, and back. WrapAll empties the handles.
std::vector<Tensor> ToTensors(nb::handle values, const char* caller);
nb::list WrapAll(std::span<Tensor> tensors);

// Reads the `copy` argument of the array API: None, True or False.
TpCopy ToCopy(nb::handle copy);

void BindCalls(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_CALL_H_
