// Makes a tensor of a Python number, or of nested lists of them.

#include <algorithm>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/parameters.h"
#include "interop/python/base/tensor.h"
#include "interop/python/module.h"
#include "interop/python/ops/run.h"
#include "interop/python/tensor/codec.h"

namespace tp::python {
namespace {

// The numbers of a nest of lists, in row-major order.
class Nest {
 public:
  // False if it holds something that is neither a number nor a sequence.
  bool Gather(PyObject* value, size_t depth) {
    if (const std::optional<Kind> kind = KindOfNumber(value)) {
      if (depth != shape_.size()) RefuseRagged(depth);
      kind_ = std::max(kind_, *kind);
      if (!std::exchange(rank_known_, true)) Reserve();
      numbers_.push_back(nb::borrow(value));
      return true;
    }
    if (!IsSequence(value)) return false;
    const nb::object items = Own(PySequence_Tuple(value));
    const Py_ssize_t size = PyTuple_GET_SIZE(items.ptr());
    if (depth == TP_MAX_RANK) {
      Raise(PyExc_ValueError, "asarray: the lists nest more than " +
                                  std::to_string(TP_MAX_RANK) + " deep");
    }
    if (!rank_known_) shape_.push_back(size);
    if (depth >= shape_.size() || shape_[depth] != size) RefuseRagged(depth);
    rank_known_ |= size == 0;
    for (Py_ssize_t i = 0; i < size; ++i) {
      if (!Gather(PyTuple_GET_ITEM(items.ptr(), i), depth + 1)) return false;
    }
    return true;
  }

  // The upload narrows it where the device lacks it.
  DLDataType DefaultDtype() const {
    if (kind_ == Kind::kComplex) return kComplex128;
    if (kind_ == Kind::kFloat || numbers_.empty()) return kDtypeOf<double>;
    return kind_ == Kind::kBool ? kDtypeOf<bool> : kDtypeOf<int64_t>;
  }

  Tensor ToTensor(DLDataType dtype, TpDevice* device) const {
    const Kind kind = KindOf(dtype);
    if (kind_ == Kind::kComplex && kind != kind_ && kind != Kind::kBool) {
      Raise(PyExc_TypeError,
            "asarray: complex numbers do not convert to " + NameOf(dtype));
    }
    const Codec& codec = CodecFor(dtype);
    const size_t size = codec.dtype.bits / 8;
    const auto bytes =
        std::make_unique_for_overwrite<char[]>(numbers_.size() * size);
    for (size_t i = 0; i < numbers_.size(); ++i) {
      codec.store(numbers_[i].ptr(), &bytes[i * size]);
    }
    TpDevice* first = codec.dtype == dtype ? device : Cpu();
    // Gathering the numbers held the GIL for longer than the CPU's copy will.
    Tensor tensor =
        InvokeForTensor(IsHostDevice(first), api->from_host, first, codec.dtype,
                        TpInts{shape_.data(), shape_.size()}, bytes.get());
    if (codec.dtype == dtype) return tensor;
    return Transfer(Run<"astype">({tensor.get()}, {Attr(dtype)}), device);
  }

 private:
  // Lists that repeat one list can stand for more numbers than memory holds.
  void Reserve() {
    size_t count = 1;
    for (const int64_t dim : shape_) {
      if (__builtin_mul_overflow(count, dim, &count) ||
          count > numbers_.max_size()) {
        throw std::bad_alloc();
      }
    }
    numbers_.reserve(count);
  }

  [[noreturn]] static void RefuseRagged(size_t depth) {
    Raise(PyExc_ValueError, "asarray: the lists are ragged at dimension " +
                                std::to_string(depth));
  }

  std::vector<int64_t> shape_;
  bool rank_known_ = false;
  std::vector<nb::object> numbers_;
  Kind kind_ = Kind::kBool;
};

nb::object FromValues(nb::handle values, nb::handle dtype, nb::handle spec) {
  Nest nest;
  if (!nest.Gather(values.ptr(), 0)) return nb::none();
  TpDevice* device = ToDevice(spec);
  return Wrap(nest.ToTensor(
      dtype.is_none() ? nest.DefaultDtype() : ToDtype(dtype, "asarray"),
      device));
}

}  // namespace

void BindFromValues(nb::module_& module) {
  module.def("from_values", FromValues, nb::arg(), nb::arg().none(),
             nb::arg().none());
}

}  // namespace tp::python
