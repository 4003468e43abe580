// The part of a jitted call's signature that is particular to Python.

#ifndef TENSORPLUG_INTEROP_PYTHON_RECORDING_SIGNATURE_H_
#define TENSORPLUG_INTEROP_PYTHON_RECORDING_SIGNATURE_H_

#include <array>
#include <cstddef>
#include <memory_resource>
#include <span>
#include <vector>

#include "interop/python/base/errors.h"

namespace tp::python {

// How an argument or a result holds others. tensorplug._tree asks this too.
enum Nesting { kLeaf, kSequence, kMapping };
Nesting NestingOf(PyObject* value);

// The arguments of a call, taken apart into tensors and a key for the runtime's
// cache. The key has the nesting, and the value of each plain number. Any other
// object is a static: the key has only its type and hash, so whoever finds an
// entry by the key must also compare the statics.
class Signature {
 public:
  // As in a vectorcall, the values of `names` follow `args`.
  Signature(std::span<PyObject* const> args, PyObject* names);

  TpInts key() const { return {key_.data(), key_.size()}; }
  // Borrowed until Python code next runs. Other libraries' arrays are
  // converted.
  TpTensors tensors();
  nb::list tensor_objects() const { return ListOf(objects_); }
  nb::list statics() const { return ListOf(statics_); }

  // Whether `others`, which came from an equal key, are equal to the statics.
  // If not, the key changes, so that both can be in the cache.
  bool Claims(nb::handle others);

 private:
  static nb::list ListOf(std::span<const nb::object> objects);
  void Add(PyObject* value, int room);
  void AddLeaf(PyObject* value);
  void AddStatic(nb::object value);

  std::array<std::byte, 2048> buffer_;
  std::pmr::monotonic_buffer_resource memory_{buffer_.data(), buffer_.size()};
  std::pmr::vector<int64_t> key_{&memory_};
  std::pmr::vector<nb::object> objects_{&memory_};
  std::pmr::vector<const TpTensor*> tensors_{&memory_};
  std::pmr::vector<nb::object> statics_{&memory_};
};

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_RECORDING_SIGNATURE_H_
