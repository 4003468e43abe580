#include "interop/python/recording.h"

#include <algorithm>
#include <exception>
#include <list>
#include <string>
#include <string_view>
#include <utility>

#include "interop/python/call.h"
#include "interop/python/tensor.h"

namespace tp::python {
namespace {

// The parents of the thread's context.
struct Chain {
  void Link() {
    const TpContext* parent = base;
    for (TpContext& link : links) link.parent = std::exchange(parent, &link);
    Context()->parent = parent;
  }

  const TpContext* base = nullptr;  // Inside a callback.
  std::list<TpContext> links;       // Outermost first.
};

struct Raised {
  std::exception_ptr exception;
  std::string message;
};

thread_local Chain chain;
thread_local Raised raised;

// Holds the GIL, from any thread.
class Gil {
 public:
  Gil() {
    AcquireOrPark(
        [](void* state) {
          *static_cast<PyGILState_STATE*>(state) = PyGILState_Ensure();
        },
        &state_);
  }
  ~Gil() { PyGILState_Release(state_); }
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;

 private:
  PyGILState_STATE state_{};
};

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
  Chain outer = std::exchange(chain, {.base = context});
  chain.Link();
  TpError* error = nullptr;
  try {
    CallPython(static_cast<PyObject*>(function), inputs,
               {results, num_results});
  } catch (const std::exception&) {
    SetPythonError();
    const nb::python_error exception;
    raised = {std::make_exception_ptr(exception),
              nb::repr(exception.value()).c_str()};
    error = api->error(TP_UNKNOWN, "%s", raised.message.c_str());
  }
  chain = std::move(outer);
  chain.Link();
  return error;
}

}  // namespace

void OpenRecorder(TpRecorder* recorder) {
  chain.links.push_back(
      {.struct_size = sizeof(TpContext), .recorder = recorder});
  chain.Link();
}

bool CloseRecorder(TpRecorder* recorder) {
  const size_t closed = chain.links.remove_if(
      [&](const TpContext& link) { return link.recorder == recorder; });
  chain.Link();
  return closed != 0;
}

bool IsRecording() { return Context()->parent != nullptr; }

TpCallback ToCallback(nb::object function) {
  return {.call = CallBack,
          .state = function.release().ptr(),
          .release = [](void* state) {
            if (Py_IsInitialized() == 0) return;
            const Gil gil;
            Py_DECREF(static_cast<PyObject*>(state));
          }};
}

void RethrowFromCallback(TpError* error) {
  const Raised last = std::exchange(raised, {});
  if (!last.exception ||
      !std::string_view(error->message).ends_with(last.message)) {
    return;
  }
  const nb::str note(error->message);
  api->error_free(error);
  try {
    std::rethrow_exception(last.exception);
  } catch (const nb::python_error& exception) {
    if (nb::hasattr(exception.value(), "add_note")) {
      exception.value().attr("add_note")(note);
    }
    throw;
  }
}

}  // namespace tp::python
