// Matches the arguments of a vectorcall to parameters, as Python does.

#ifndef TENSORPLUG_INTEROP_PYTHON_PARAMETERS_H_
#define TENSORPLUG_INTEROP_PYTHON_PARAMETERS_H_

#include <array>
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
  static constexpr size_t kMaxSize = 24;

  Parameters(const char* function, std::initializer_list<Parameter> parameters);
  // Those of the op, then `device` if it creates a tensor.
  explicit Parameters(const TpOp& op);

  // Gives a borrowed value for each parameter, or null if it was left out.
  // N is at least the number of parameters.
  template <size_t N>
  std::array<PyObject*, N> Match(PyObject* const* args, size_t count,
                                 PyObject* keywords) const {
    std::array<PyObject*, N> values{};
    Fill(args, count, keywords, values.data());
    return values;
  }

 private:
  struct Entry : Parameter {
    PyObject* interned;  // Never freed.
  };

  void Add(Parameter parameter);
  void Fill(PyObject* const* args, size_t count, PyObject* keywords,
            PyObject** values) const;
  size_t Find(PyObject* keyword) const;
  [[noreturn, gnu::cold]] void Refuse(const char* before, const char* name,
                                      const char* after) const;

  const char* function_;
  std::vector<Entry> entries_;
  size_t num_positional_ = 0;
  size_t required_end_ = 0;  // Past the last that has no default.
};

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_PARAMETERS_H_
