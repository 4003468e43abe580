#include "interop/python/base/invoke.h"

#include <exception>
#include <memory>
#include <string_view>

namespace tp::python {
namespace {

// What a callback on this thread raised last.
struct Raised {
  std::exception_ptr exception;
  std::string message;
};
thread_local Raised raised;

}  // namespace

TpError* ErrorForException() {
  const nb::python_error exception;
  raised = {std::make_exception_ptr(exception),
            "the function raised " + TypeName(exception.value())};
  return api->error_new(TP_UNKNOWN, "%s", raised.message.c_str());
}

void Throw(TpError* error) {
  const std::unique_ptr<TpError, void (*)(TpError*)> owner(error,
                                                           api->error_free);
  const Raised last = std::exchange(raised, {});
  if (!last.exception ||
      !std::string_view(error->message).ends_with(last.message)) {
    throw Error(error->code, error->message);
  }
  try {
    std::rethrow_exception(last.exception);
  } catch (const nb::python_error& exception) {
    if (nb::hasattr(exception.value(), "add_note")) {
      exception.value().attr("add_note")(
          Own(PyUnicode_FromFormat("%s", error->message)));
    }
    throw;
  }
}

}  // namespace tp::python
