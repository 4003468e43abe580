// Matches the arguments of a vectorcall to parameters, as Python does, and
// reads the plain ones.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_PARAMETERS_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_PARAMETERS_H_

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "interop/python/base/errors.h"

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
  // N is the number of parameters, or kMaxSize for any number.
  template <size_t N>
  std::array<PyObject*, N> Match(PyObject* const* args, size_t count,
                                 PyObject* keywords) const {
    std::array<PyObject*, N> values;
    if (count != last_.count || keywords != last_.keywords) [[unlikely]] {
      Learn(count, keywords);
    }
    const size_t size = N < kMaxSize ? N : entries_.size();
    for (size_t i = 0; i < size; ++i) {
      values[i] = last_.places[i] < 0 ? nullptr : args[last_.places[i]];
    }
    return values;
  }

 private:
  struct Entry : Parameter {
    PyObject* interned;  // Never freed.
  };

  // Where each parameter's value is among a call's arguments. A line of Python
  // has the same form each time that it runs, so the last form is cached.
  struct Form {
    size_t count = SIZE_MAX;
    PyObject* keywords = nullptr;  // Owned, so that its address stays its own.
    std::array<int8_t, kMaxSize> places{};  // Among the arguments, or -1.
  };

  void Add(Parameter parameter);
  // Checks a call's form, and caches it in `last_`.
  void Learn(size_t count, PyObject* keywords) const;
  size_t Find(PyObject* keyword) const;
  [[noreturn, gnu::cold]] void Refuse(const char* before, const char* name,
                                      const char* after) const;

  const char* function_;
  std::vector<Entry> entries_;
  size_t num_positional_ = 0;
  mutable Form last_;  // Guarded by the GIL.
};

// Whether a value of Match is neither left out nor None.
inline bool IsGiven(PyObject* value) {
  return value != nullptr && value != Py_None;
}

// Whether it is a list, a tuple or a range.
inline bool IsSequence(PyObject* value) {
  return PyTuple_Check(value) || PyList_Check(value) || PyRange_Check(value);
}

// Of a list or a tuple.
inline std::span<PyObject* const> ItemsOf(nb::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()),
          static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence.ptr()))};
}

// Reads an int or an object with __index__, as the argument `name` of `caller`.
int64_t ToInt(nb::handle value, const char* caller, const char* name);

// Reads the `copy` argument of the array API: None, True or False.
TpCopy ToCopy(nb::handle copy);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_PARAMETERS_H_
