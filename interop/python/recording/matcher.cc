#include "interop/python/recording/matcher.h"

#include <algorithm>

#include "interop/python/base/parameters.h"
#include "interop/python/base/tensor.h"

namespace tp::python {

bool Matcher::Matches(const Pattern& pattern, std::span<PyObject* const> args,
                      PyObject* names) {
  blank_ = pattern.blank;
  count_ = 0;
  const Py_ssize_t num_names = names != nullptr ? PyTuple_GET_SIZE(names) : 0;
  if (PyDict_GET_SIZE(pattern.keywords) != num_names ||
      !MatchesItems(pattern.arguments, args)) {
    return false;
  }
  PyObject* const* values = args.data() + args.size();
  Py_ssize_t position = 0;
  for (Py_ssize_t i = 0; i < num_names; ++i) {
    PyObject* name = nullptr;
    PyObject* expected = nullptr;
    PyDict_Next(pattern.keywords, &position, &name, &expected);
    if (name != PyTuple_GET_ITEM(names, i) ||
        !MatchesValue(expected, values[i])) {
      return false;
    }
  }
  return true;
}

bool Matcher::MatchesItems(PyObject* sequence,
                           std::span<PyObject* const> items) {
  return std::ranges::equal(ItemsOf(sequence), items,
                            [this](PyObject* expected, PyObject* item) {
                              return MatchesValue(expected, item);
                            });
}

bool Matcher::MatchesDict(PyObject* expected, PyObject* value) {
  if (PyDict_GET_SIZE(expected) != PyDict_GET_SIZE(value)) return false;
  Py_ssize_t positions[2] = {};
  PyObject* keys[2] = {};
  PyObject* items[2] = {};
  while (PyDict_Next(expected, &positions[0], &keys[0], &items[0]) != 0) {
    PyDict_Next(value, &positions[1], &keys[1], &items[1]);
    if (keys[0] != keys[1] || !MatchesValue(items[0], items[1])) return false;
  }
  return true;
}

// It recurses no deeper than the pattern, whose nesting is limited.
bool Matcher::MatchesValue(PyObject* expected, PyObject* value) {
  if (expected == blank_) {
    if (!IsTensor(value)) return false;
    Add(Peek(value));
    return true;
  }
  if (expected == value) return true;
  const PyTypeObject* type = Py_TYPE(value);
  if (Py_TYPE(expected) != type) return false;
  if (type == &PyDict_Type) return MatchesDict(expected, value);
  // That includes namedtuples.
  const bool compares_as_tuple =
      PyTuple_Check(value) &&
      type->tp_richcompare == PyTuple_Type.tp_richcompare;
  return (type == &PyList_Type || compares_as_tuple) &&
         MatchesItems(expected, ItemsOf(value));
}

void Matcher::Add(const TpTensor* tensor) {
  if (count_ < few_.size()) [[likely]] {
    few_[count_] = tensor;
  } else {
    if (count_ == few_.size()) many_.assign(few_.begin(), few_.end());
    many_.push_back(tensor);
  }
  ++count_;
}

}  // namespace tp::python
