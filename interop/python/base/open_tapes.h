// The tapes that are recording, on all threads, and the two checks by which
// none of them loses a gradient unnoticed. All of this is guarded by the GIL.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_OPEN_TAPES_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_OPEN_TAPES_H_

#include <cstddef>
#include <span>
#include <utility>

#include "interop/python/base/errors.h"

namespace tp::python {

inline size_t num_open_tapes = 0;

// Registers a tape that records the calling thread, and that lives as long as
// `owner`. `private_sources` says that another thread can get the tensors that
// it watches only from the code that it records.
void AddOpenTape(TpRecorder* tape, nb::handle owner, bool private_sources);
void RemoveOpenTape(const TpRecorder* tape);

// Lives while a host call's function runs. The thread's tapes do not see what
// that computes, so they are told of it as other threads' tapes are.
class HostCallScope {
 public:
  HostCallScope();
  ~HostCallScope();
  HostCallScope(const HostCallScope&) = delete;
  HostCallScope& operator=(const HostCallScope&) = delete;
};

// Whether a tape would lose a gradient if the tensor became a number or another
// library's array. Another thread's tape counts only for what came from the
// code that it records, so inference on the weights that it watches is legal.
bool IsTracked(const TpTensor* tensor);

[[noreturn]] void RefuseTracked(const char* caller, const char* becoming,
                                PyObject* type);

// Raises `type` if IsTracked. `becoming` completes "cannot become".
inline void CheckUntracked(const TpTensor* tensor, const char* caller,
                           const char* becoming,
                           PyObject* type = PyExc_TypeError) {
  if (num_open_tapes != 0 && IsTracked(tensor)) [[unlikely]] {
    RefuseTracked(caller, becoming, type);
  }
}

// Tells the tapes of other threads of a call that this one has made. It fills
// in the rest of `call`, and may replace each result by a mutable one.
void ReportToOtherTapes(TpMissedCall call, std::span<TpTensor*> results);

// Every call whose results may have a derivative ends with one of these.
inline void Report(const TpMissedCall& call, std::span<Tensor> results) {
  if (num_open_tapes != 0) [[unlikely]] {
    ReportToOtherTapes(call, {Out(results), results.size()});
  }
}
inline Tensor Reported(std::span<const Tensor> inputs, Tensor result) {
  Report({.inputs = Lend(inputs)}, {&result, 1});
  return result;
}
inline Tensor Reported(const Tensor& input, Tensor result) {
  return Reported({&input, 1}, std::move(result));
}

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_OPEN_TAPES_H_
