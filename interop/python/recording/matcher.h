// Compares a call's arguments with those of an earlier call, without running
// Python code.

#ifndef TENSORPLUG_INTEROP_PYTHON_RECORDING_MATCHER_H_
#define TENSORPLUG_INTEROP_PYTHON_RECORDING_MATCHER_H_

#include <array>
#include <span>
#include <vector>

#include "interop/python/base/errors.h"

namespace tp::python {

// A copy of the earlier call's arguments, with `blank` for each tensor.
struct Pattern {
  PyObject* arguments;  // A tuple.
  PyObject* keywords;   // A dict.
  PyObject* blank;
};

// Keys and other leaves match only if they are the very same objects, so a call
// that does not match may still have the same signature.
class Matcher {
 public:
  // As in a vectorcall, the values of `names` follow `args`.
  bool Matches(const Pattern& pattern, std::span<PyObject* const> args,
               PyObject* names);
  // Borrowed from the arguments of the last match.
  TpTensors tensors() const {
    return {count_ <= few_.size() ? few_.data() : many_.data(), count_};
  }

 private:
  bool MatchesItems(PyObject* sequence, std::span<PyObject* const> items);
  bool MatchesDict(PyObject* expected, PyObject* value);
  bool MatchesValue(PyObject* expected, PyObject* value);
  void Add(const TpTensor* tensor);

  PyObject* blank_ = nullptr;
  size_t count_ = 0;
  std::array<const TpTensor*, 32> few_;
  std::vector<const TpTensor*> many_;
};

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_RECORDING_MATCHER_H_
