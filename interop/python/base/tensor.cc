#include "interop/python/base/tensor.h"

#include <pthread.h>

#include <array>
#include <cstddef>
#include <thread>
#include <utility>

#include "interop/python/base/context.h"

namespace tp::python {
namespace {

// Objects for reuse, guarded by the GIL. Most tensors are temporaries.
std::array<TensorObject*, 16> spare_objects;
size_t num_spare_objects = 0;

}  // namespace

void MakeMutable(Tensor& tensor) {
  if (((tensor->flags & TP_TENSOR_COPY_ON_WRITE) == 0 &&
       (tensor->device == nullptr ||
        (tensor->device->flags & TP_DEVICE_STRIDED) != 0))) [[likely]] {
    return;
  }
  const Tensor given = std::exchange(tensor, Tensor());
  Check(api->make_mutable(Context(), given.get(), tensor.out()));
}

Tensor ToTensor(nb::handle value, const char* caller) {
  if (!IsTensor(value)) {
    Raise(PyExc_TypeError,
          std::string(caller) + ": expected a tensor, got " + TypeName(value));
  }
  return Tensor(Peek(value));
}

nb::object Wrap(Tensor tensor) {
  MakeMutable(tensor);
  TensorObject* object = nullptr;
  if (num_spare_objects > 0) {
    object = spare_objects[--num_spare_objects];
    PyObject_Init(&object->base, tensor_type);
  } else {
    object = PyObject_New(TensorObject, tensor_type);
    Require(object != nullptr);
  }
  object->tensor = tensor.release();
  object->weak_references = nullptr;
  return nb::steal(&object->base);
}

namespace {

// Guarded by the GIL.
auto* const loans = new std::vector<std::pair<std::thread::id, Loan*>>;

// The child of a fork lacks the other threads, on whose stacks their loans lie.
[[maybe_unused]] const int loans_fork_handler =
    pthread_atfork(nullptr, nullptr, [] {
      std::erase_if(*loans, [](const auto& entry) {
        return entry.first != std::this_thread::get_id();
      });
    });

}  // namespace

Loan::Loan(nb::handle object) : tensor_(Peek(object)) {
  loans->emplace_back(std::this_thread::get_id(), this);
}

Loan::~Loan() {
  std::erase_if(*loans,
                [&](const auto& entry) { return entry.second == this; });
}

void Rebind(nb::handle object, Tensor tensor) {
  MakeMutable(tensor);
  for (const auto& [thread, loan] : *loans) {
    if (loan->tensor_ == Peek(object)) loan->kept_ = Tensor(loan->tensor_);
  }
  api->release(std::exchange(
      reinterpret_cast<TensorObject*>(object.ptr())->tensor, tensor.release()));
}

std::vector<Tensor> ToTensors(nb::handle values, const char* caller) {
  std::vector<Tensor> tensors;
  for (const nb::handle value : values) {
    tensors.push_back(ToTensor(value, caller));
  }
  return tensors;
}

nb::list WrapAll(std::span<Tensor> tensors) {
  nb::list objects;
  for (Tensor& tensor : tensors) objects.append(Wrap(std::move(tensor)));
  return objects;
}

void DeallocateTensor(PyObject* self) {
  auto* object = reinterpret_cast<TensorObject*>(self);
  if (object->weak_references != nullptr) PyObject_ClearWeakRefs(self);
  KeepingError([&] { api->release(object->tensor); });
  if (num_spare_objects < spare_objects.size()) {
    spare_objects[num_spare_objects++] = object;
  } else {
    PyObject_Free(self);
  }
  Py_DECREF(tensor_type);
}

nb::object WrapDim(int64_t dim) {
  return dim == TP_UNKNOWN_DIM ? nb::none() : Own(PyLong_FromLongLong(dim));
}

nb::object WrapShape(Ints shape) {
  nb::object dims = Own(PyTuple_New(std::ssize(shape)));
  for (size_t i = 0; i < shape.size(); ++i) {
    PyTuple_SET_ITEM(dims.ptr(), i, WrapDim(shape[i]).release().ptr());
  }
  return dims;
}

std::string ShapeText(const TpTensor& tensor) {
  return nb::repr(WrapShape(ShapeOf(tensor))).c_str();
}

}  // namespace tp::python
