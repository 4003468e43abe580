#include "interop/python/recording/callback.h"

#include <exception>
#include <span>
#include <string>

#include "interop/python/base/invoke.h"
#include "interop/python/base/open_tapes.h"
#include "interop/python/base/tensor.h"

namespace tp::python {
namespace {

void CallPython(nb::handle function, TpTensors inputs,
                std::span<TpTensor*> results) {
  nb::list arguments;
  for (const TpTensor* input : std::span(inputs.data, inputs.size)) {
    arguments.append(Wrap(Tensor(input)));
  }
  const nb::list returned(function(arguments));
  if (returned.size() != results.size()) {
    Raise(PyExc_ValueError, "expected " + std::to_string(results.size()) +
                                " results, got " +
                                std::to_string(returned.size()));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (returned[i].is_none()) continue;
    results[i] = ToTensor(returned[i], "a result").release();
  }
}

TpError* CallBack(void* function, const TpContext* context, TpTensors inputs,
                  TpTensor** results, size_t num_results) {
  const Gil gil;
  Scope scope(context);
  try {
    CallPython(static_cast<PyObject*>(function), inputs,
               {results, num_results});
    return nullptr;
  } catch (const std::exception&) {
    SetPythonError();
    return ErrorForException();
  }
}

TpError* CallOnHost(void* function, const TpContext* context, TpTensors inputs,
                    TpTensor** results, size_t num_results) {
  const HostCallScope scope;
  return CallBack(function, context, inputs, results, num_results);
}

}  // namespace

TpCallback ToCallback(nb::object function) {
  return {.call = CallBack,
          .state = function.release().ptr(),
          .release = [](void* state) {
            if (Py_IsInitialized() == 0) return;
            const Gil gil;
            Py_DECREF(static_cast<PyObject*>(state));
          }};
}

TpCallback LendCallback(nb::handle function) {
  return {.call = CallOnHost, .state = function.ptr()};
}

}  // namespace tp::python
