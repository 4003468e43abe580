// The objects of tensorplug.Tensor.

#ifndef TENSORPLUG_INTEROP_PYTHON_BASE_TENSOR_H_
#define TENSORPLUG_INTEROP_PYTHON_BASE_TENSOR_H_

#include <span>
#include <string>
#include <vector>

#include "interop/python/base/errors.h"

namespace tp::python {

struct TensorObject {
  PyObject base;
  TpTensor* tensor;  // Owned. A write to a broadcast replaces it.
  PyObject* weak_references;
};

inline PyTypeObject* tensor_type = nullptr;

inline bool IsTensor(nb::handle value) {
  return Py_TYPE(value.ptr()) == tensor_type;
}

// The tensor of a Tensor object, valid until Python code next runs.
inline const TpTensor* Peek(nb::handle value) {
  return reinterpret_cast<TensorObject*>(value.ptr())->tensor;
}

// `caller` starts the message if `value` is no Tensor.
Tensor ToTensor(nb::handle value, const char* caller);
// Replaces `tensor` with one that has views and can be written to, whatever its
// device. Every Tensor object holds such a tensor.
void MakeMutable(Tensor& tensor);
nb::object Wrap(Tensor tensor);
// Makes a Tensor object hold the result of a write to it.
void Rebind(nb::handle object, Tensor tensor);

// Keeps an object's tensor alive through a call without the GIL, but takes no
// reference, which would keep the tensor from being donated. If another thread
// rebinds the object meanwhile, the loan takes one then. A loan
// begins and ends under the GIL.
class Loan {
 public:
  explicit Loan(nb::handle object);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  const TpTensor* get() const { return tensor_; }

 private:
  friend void Rebind(nb::handle object, Tensor tensor);

  const TpTensor* const tensor_;
  Tensor kept_;
};

// From an iterable of Tensor objects, and back. WrapAll empties the handles.
std::vector<Tensor> ToTensors(nb::handle values, const char* caller);
nb::list WrapAll(std::span<Tensor> tensors);

// The slot tp_dealloc.
void DeallocateTensor(PyObject* self);

// A dimension that is unknown is None.
nb::object WrapDim(int64_t dim);
nb::object WrapShape(Ints shape);
// As Python prints a tensor's shape.
std::string ShapeText(const TpTensor& tensor);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_BASE_TENSOR_H_
