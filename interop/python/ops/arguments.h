// The inputs and attributes of one call of an op, converted from Python.

#ifndef TENSORPLUG_INTEROP_PYTHON_OPS_ARGUMENTS_H_
#define TENSORPLUG_INTEROP_PYTHON_OPS_ARGUMENTS_H_

#include <forward_list>
#include <span>
#include <vector>

#include "interop/python/base/parameters.h"

namespace tp::python {

class Arguments {
 public:
  Arguments(const TpOp& op, const Parameters& parameters, PyObject* const* args,
            size_t count, PyObject* keywords);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  // Lacks only the place for its results, and points into this object.
  TpCall ToCall() const;
  // Where the caller wants the results; null to leave them where they are.
  TpDevice* device() const { return device_; }

 private:
  // Owns the inputs, also when the constructor throws.
  struct Inputs {
    ~Inputs() {
      for (const TpTensor* input : all) api->release(input);
    }
    std::span<const TpTensor*> all;
    const TpTensor* few[Parameters::kMaxSize];
    std::vector<const TpTensor*> many;
  };

  void SetInputs(const TpParam& param, PyObject* value);
  TpAttr ToAttr(const TpParam& param, PyObject* value);
  [[noreturn]] void RefuseUnknownSize(const TpParam& param) const;
  [[noreturn]] void Refuse(const TpParam& param, const char* expected,
                           PyObject* value) const;

  const TpOp& op_;
  Inputs inputs_;
  TpAttr attrs_[Parameters::kMaxSize];
  size_t num_attrs_ = 0;
  std::forward_list<std::vector<int64_t>> lists_;
  TpDevice* device_ = nullptr;
};

// An attribute as a Python value. A list of integers becomes a tuple.
nb::object WrapAttr(const TpAttr& attr);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_OPS_ARGUMENTS_H_
