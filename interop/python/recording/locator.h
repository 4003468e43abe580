// Tells a trace which line of the user's code made each op.

#ifndef TENSORPLUG_INTEROP_PYTHON_RECORDING_LOCATOR_H_
#define TENSORPLUG_INTEROP_PYTHON_RECORDING_LOCATOR_H_

#include <string>

#include "interop/python/base/errors.h"

namespace tp::python {

// While a front end runs a node of a graph, the line is where that node was
// written. Otherwise it is that of the innermost frame whose file is outside
// `folder`.
class Locator {
 public:
  explicit Locator(const nb::str& folder);

  // It points at this object.
  TpLocator get();

 private:
  const char* Locate();

  nb::str folder_;
  nb::object node_place_;
  std::string text_;
  nb::object code_;  // With `instruction_`, the place that `text_` names.
  nb::object instruction_;
};

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_RECORDING_LOCATOR_H_
