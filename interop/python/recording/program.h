// Traces Python functions into programs, and runs those.

#ifndef TENSORPLUG_INTEROP_PYTHON_RECORDING_PROGRAM_H_
#define TENSORPLUG_INTEROP_PYTHON_RECORDING_PROGRAM_H_

#include <memory>

#include "interop/python/base/errors.h"

namespace tp::python {

// Guarded by the GIL.
class Program {
 public:
  // Takes `function` over. It is `small` if all its work is brief.
  Program(TpFunction* function, size_t num_results, bool small)
      : function_(function), num_results_(num_results), small_(small) {}

  TpFunction* get() const { return function_.get(); }
  size_t num_results() const { return num_results_; }
  // The arguments may be borrowed from Python objects.
  void Run(TpTensors args, TpTensor** results, bool recording);
  void Plan(const nb::list& args) const;
  nb::object Text(int stage, int format) const;

 private:
  struct Free {
    void operator()(TpFunction* function) const {
      KeepingError([&] { api->function_free(function); });
    }
  };

  std::unique_ptr<TpFunction, Free> function_;
  size_t num_results_;
  bool small_;
  bool compiled_ = false;
};

// Whether this thread is tracing a function.
bool IsTracing();

// Has the program that this thread is tracing, if any, hold `function`, where
// the garbage collector sees the reference. False if there is none.
bool KeepInProgram(nb::handle function);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_RECORDING_PROGRAM_H_
