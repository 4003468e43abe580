// How a PyTorch tensor stands for one of ours.
//
// A block is the memory of one PyTorch storage. It has an address that is never
// mapped, and PyTorch keeps sizes, strides and offsets over that address as it
// would over real memory. Both directions go through DLPack's exchange table,
// so nothing here is compiled against PyTorch.

#pragma once

#include <absl/container/inlined_vector.h>

#include <span>

#include "interop/python/base/tensor.h"

namespace tp::python {

using Dims = absl::InlinedVector<int64_t, 6>;

struct Block {
  PyObject base;
  // The elements in the order of memory. Until their dtype is known, it is None
  // or a PyTorch tensor of bytes on the CPU. It is a Variable while a compiled
  // program updates them in place.
  PyObject* tensor;
  PyObject* lock;  // None until Python needs one.
  PyObject* weak_references;
  int64_t nbytes;
  int64_t address;
  int index;  // Of its device, in PyTorch.
  // Whether the user holds `tensor` too, so that it must not be replaced.
  char shared;
};

// Which of a block's elements a PyTorch tensor has.
struct Layout {
  int64_t count() const;
  bool is_contiguous() const;

  nb::object owner;  // The block.
  Block* block = nullptr;
  DLDataType dtype{};
  Dims shape;
  Dims strides;
  int64_t offset = 0;  // In elements.
};

// Whether it is exactly a torch.Tensor or a Parameter.
bool IsPlainTorchTensor(nb::handle value);
bool IsTorchTensor(nb::handle value);

// False for a tensor that is empty, or that is not on our device type.
bool Describe(nb::handle torch_tensor, Layout& layout);

// A PyTorch tensor over a new block that holds `tensor`, which is dense.
nb::object ToTorch(nb::handle tensor, int index, Ints shape, Ints strides);

Dims DenseStrides(Ints shape);
nb::object ToTuple(Ints values);
// False unless it is a list or tuple of Python ints.
bool FromSequence(nb::handle sequence, Dims& values);

// Runs the body of a CPython function. A body that throws gives null.
template <typename Body>
PyObject* Guarded(Body&& body) {
  try {
    return body().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

void BindBlocks(nb::module_& module);
void BindGuard(nb::module_& module);
void BindKernels(nb::module_& module);
void BindViews(nb::module_& module);

}  // namespace tp::python
