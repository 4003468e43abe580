#include "interop/python/base/parameters.h"

#include <string>
#include <utility>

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
  entries_.push_back({parameter, Intern(parameter.name)});
  if ((parameter.flags & TP_PARAM_KEYWORD_ONLY) == 0) ++num_positional_;
}

void Parameters::Learn(size_t count, PyObject* keywords) const {
  if (count > num_positional_) {
    Refuse("takes at most ", std::to_string(num_positional_).c_str(),
           num_positional_ == 1 ? " positional argument"
                                : " positional arguments");
  }
  Form form = {.count = count, .keywords = keywords};
  form.places.fill(-1);
  int8_t place = 0;
  for (size_t i = 0; i < count; ++i) form.places[i] = place++;
  if (keywords != nullptr) {
    for (PyObject* keyword : ItemsOf(keywords)) {
      const size_t i = Find(keyword);
      if ((entries_[i].flags & TP_PARAM_POSITIONAL_ONLY) != 0) {
        Refuse("takes '", entries_[i].name, "' by position only");
      }
      if (form.places[i] >= 0) {
        Refuse("got two values for '", entries_[i].name, "'");
      }
      form.places[i] = place++;
    }
  }
  for (size_t i = count; i < entries_.size(); ++i) {
    if (form.places[i] < 0 && (entries_[i].flags & TP_PARAM_OPTIONAL) == 0) {
      Refuse("is missing the argument '", entries_[i].name, "'");
    }
  }
  // Releasing the old keywords may run code that calls here in its turn.
  while (last_.keywords != nullptr)
    Py_DECREF(std::exchange(last_, {}).keywords);
  last_ = form;
  Py_XINCREF(keywords);
}

size_t Parameters::Find(PyObject* keyword) const {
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

int64_t ToInt(nb::handle value, const char* caller, const char* name) {
  const auto subject = [&] { return std::string(caller) + ": " + name; };
  if (PyIndex_Check(value.ptr()) == 0) {
    Raise(PyExc_TypeError,
          subject() + " takes integers, got " + TypeName(value));
  }
  int overflow = 0;
  const int64_t result = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0) {
    throw Error(TP_OUT_OF_RANGE, subject() + " does not fit in 64 bits");
  }
  Require(result != -1 || PyErr_Occurred() == nullptr);
  return result;
}

TpCopy ToCopy(nb::handle copy) {
  if (copy.is_none()) return TP_COPY_IF_NEEDED;
  if (copy.is(Py_True)) return TP_COPY_ALWAYS;
  if (copy.is(Py_False)) return TP_COPY_NEVER;
  Raise(PyExc_TypeError,
        "copy must be True, False or None, not " + TypeName(copy));
}

}  // namespace tp::python
