#include "interop/python/parameters.h"

#include <span>
#include <string>

namespace tp::python {

Parameters::Parameters(const char* function,
                       std::initializer_list<Parameter> parameters)
    : function_(function) {
  for (const Parameter parameter : parameters) Add(parameter);
}

Parameters::Parameters(const TpOp& op) : function_(op.name) {
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    Add({param->name, param->flags});
  }
  if ((op.flags & TP_OP_CREATES) != 0) Add({"device", kOptionalKeyword});
}

void Parameters::Add(Parameter parameter) {
  if (entries_.size() == kMaxSize) {
    Refuse("has more than ", std::to_string(kMaxSize).c_str(), " parameters");
  }
  entries_.push_back(
      {parameter,
       Own(PyUnicode_InternFromString(parameter.name)).release().ptr()});
  if ((parameter.flags & TP_PARAM_KEYWORD_ONLY) == 0) ++num_positional_;
  if ((parameter.flags & TP_PARAM_OPTIONAL) == 0) {
    required_end_ = entries_.size();
  }
}

void Parameters::Fill(PyObject* const* args, size_t count, PyObject* keywords,
                      PyObject** values) const {
  if (count > num_positional_) {
    Refuse("takes at most ", std::to_string(num_positional_).c_str(),
           " positional arguments");
  }
  for (size_t i = 0; i < count; ++i) values[i] = args[i];
  const Py_ssize_t num_keywords =
      keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0;
  for (Py_ssize_t k = 0; k < num_keywords; ++k) {
    const size_t i = Find(PyTuple_GET_ITEM(keywords, k));
    if ((entries_[i].flags & TP_PARAM_POSITIONAL_ONLY) != 0) {
      Refuse("takes '", entries_[i].name, "' by position only");
    }
    if (values[i] != nullptr) {
      Refuse("got two values for '", entries_[i].name, "'");
    }
    values[i] = args[count + k];
  }
  for (size_t i = count; i < required_end_; ++i) {
    if (values[i] == nullptr && (entries_[i].flags & TP_PARAM_OPTIONAL) == 0) {
      Refuse("is missing the argument '", entries_[i].name, "'");
    }
  }
}

inline size_t Parameters::Find(PyObject* keyword) const {
  // Keywords that are written in source code are interned.
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].interned == keyword) [[likely]] {
      return i;
    }
  }
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (PyUnicode_Compare(entries_[i].interned, keyword) == 0) return i;
  }
  Refuse("got an unexpected keyword argument ", nb::repr(keyword).c_str(), "");
}

void Parameters::Refuse(const char* before, const char* name,
                        const char* after) const {
  Raise(PyExc_TypeError,
        std::string(function_).append("() ").append(before) + name + after);
}

}  // namespace tp::python
