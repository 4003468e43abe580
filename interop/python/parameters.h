// Matches the arguments of a vectorcall to parameters, as Python does.

#ifndef TENSORPLUG_INTEROP_PYTHON_PARAMETERS_H_
#define TENSORPLUG_INTEROP_PYTHON_PARAMETERS_H_

#include <initializer_list>
#include <vector>

#include "interop/python/errors.h"

namespace tp::python {

class Parameters {
 public:
  struct Parameter {
    const char* name;
    uint32_t flags;  // TP_PARAM_*.
  };
  static constexpr uint32_t kOptionalKeyword =
      TP_PARAM_OPTIONAL | TP_PARAM_KEYWORD_ONLY;
  static constexpr size_t kMaxSize = 32;

  Parameters(const char* function, std::initializer_list<Parameter> parameters);
  // Those of the op, then `device` if it creates a tensor.
  explicit Parameters(const TpOp& op);

  // Stores a borrowed value for each parameter, or null if it was left out.
  void Match(PyObject* const* args, size_t count, PyObject* keywords,
             PyObject** values) const;

 private:
  struct Entry : Parameter {
    PyObject* interned;  // Never freed.
  };

  void Add(Parameter parameter);
  size_t Find(PyObject* keyword) const;
  [[noreturn]] void Refuse(const std::string& reason) const;

  const char* function_;
  std::vector<Entry> entries_;
  size_t num_positional_ = 0;
};

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_PARAMETERS_H_
