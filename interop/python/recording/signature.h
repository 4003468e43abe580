// The part of a jitted call's signature that is particular to Python.

#ifndef TENSORPLUG_INTEROP_PYTHON_RECORDING_SIGNATURE_H_
#define TENSORPLUG_INTEROP_PYTHON_RECORDING_SIGNATURE_H_

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <functional>
#include <span>

#include "interop/python/base/errors.h"

namespace tp::python {

// The arguments of a call, taken apart into tensors and a key for the runtime's
// cache. The key has the nesting, and the value of each plain number. Any other
// object is a static: the key has only its type and hash, so whoever finds an
// entry by the key must also compare the statics.
class Signature {
 public:
  // As in a vectorcall, the values of `names` follow `args`.
  Signature(std::span<PyObject* const> args, PyObject* names);

  TpInts key() const { return {key_.data(), key_.size()}; }
  bool HasKey(std::span<const int64_t> key) const {
    // With an explicit comparison, this is a loop and not a slower memcmp.
    return std::ranges::equal(key_, key, std::equal_to());
  }
  // Borrowed until Python code next runs. Other libraries' arrays are
  // converted.
  TpTensors tensors();
  nb::list tensor_objects() const { return ListOf(objects_); }
  nb::list statics() const { return ListOf(statics_); }

  // Whether the statics equal `others`, the statics of a cached entry with the
  // same key. An item of `others` may be a tensorplug._snapshots.Snapshot,
  // which then does the comparing. `others` may end with one extra item, a
  // tensorplug._imports.ImportedArrays, which must be true. On a mismatch this
  // changes the key, so that both entries can be in the cache.
  bool MatchStatics(nb::handle others);

 private:
  static nb::list ListOf(std::span<const nb::object> objects);
  void Add(PyObject* value, int room);
  void AddItems(nb::handle dict, int room);
  void AddLeaf(PyObject* value);
  void AddStatic(nb::object value);

  absl::InlinedVector<int64_t, 64> key_;
  absl::InlinedVector<nb::object, 32> objects_;
  absl::InlinedVector<const TpTensor*, 32> tensors_;
  absl::InlinedVector<nb::object, 16> statics_;
};

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_RECORDING_SIGNATURE_H_
