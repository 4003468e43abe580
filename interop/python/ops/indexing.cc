// Subscripts, len and iteration. Keys that hold arrays go on to _indexing.py.

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/parameters.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/module.h"
#include "interop/python/ops/operand.h"
#include "interop/python/ops/run.h"

namespace tp::python {
namespace {

// One entry of a key without arrays.
struct Entry {
  enum Type : uint8_t { kInteger, kSlice, kNewAxis } type;
  Py_ssize_t start = 0;  // Or the integer.
  Py_ssize_t stop = PY_SSIZE_T_MAX;
  Py_ssize_t step = 1;
};
using Key = absl::InlinedVector<Entry, 6>;

// The attributes of `slice` and `assign`.
struct Region {
  void Add(int64_t from, int64_t to, int64_t by) {
    start[size] = from;
    stop[size] = to;
    step[size++] = by;
  }
  Attr AttrOf(const int64_t* values) const { return Ints(values, size); }

  size_t size = 0;
  int64_t start[TP_MAX_RANK];
  int64_t stop[TP_MAX_RANK];
  int64_t step[TP_MAX_RANK];
};

// Arrays have __index__ too, but unlike NumPy's integers they have a length.
bool IsInteger(PyObject* item) {
  if (PyLong_Check(item)) return !PyBool_Check(item);
  const PyMappingMethods* mapping = Py_TYPE(item)->tp_as_mapping;
  return PyIndex_Check(item) != 0 &&
         (mapping == nullptr || mapping->mp_length == nullptr);
}

Py_ssize_t ToIndex(PyObject* integer) {
  const Py_ssize_t index = PyNumber_AsSsize_t(integer, PyExc_IndexError);
  Require(index != -1 || PyErr_Occurred() == nullptr);
  return index;
}

// Gives an entry for every axis, or nothing if the key holds something else
// than integers, slices, Ellipsis and None.
std::optional<Key> ParseKey(PyObject* key, int32_t rank) {
  const std::span<PyObject* const> items =
      PyTuple_Check(key) ? ItemsOf(key) : std::span<PyObject* const>(&key, 1);
  int64_t indexed = 0;
  int64_t ellipses = 0;
  for (PyObject* item : items) {
    if (PySlice_Check(item) || IsInteger(item)) {
      ++indexed;
    } else if (item == Py_Ellipsis) {
      ++ellipses;
    } else if (item != Py_None) {
      return std::nullopt;
    }
  }
  if (ellipses > 1) Raise(PyExc_IndexError, "index: more than one Ellipsis");
  if (indexed > rank) {
    Raise(PyExc_IndexError, "index: " + std::to_string(indexed) +
                                " indices are too many for a tensor of rank " +
                                std::to_string(rank));
  }
  Key entries;
  const auto skip_axes = [&] {
    for (int64_t i = indexed; i < rank; ++i) entries.push_back({Entry::kSlice});
  };
  for (PyObject* item : items) {
    if (item == Py_Ellipsis) {
      skip_axes();
    } else if (item == Py_None) {
      entries.push_back({Entry::kNewAxis});
    } else if (PySlice_Check(item)) {
      Entry& entry = entries.emplace_back(Entry{Entry::kSlice});
      Require(PySlice_Unpack(item, &entry.start, &entry.stop, &entry.step) ==
              0);
    } else {
      entries.push_back({Entry::kInteger, ToIndex(item)});
    }
  }
  if (ellipses == 0) skip_axes();
  return entries;
}

Tensor Select(const TpTensor* tensor, int64_t axis, int64_t index) {
  return Run<"select">({tensor}, {Attr(axis), Attr(index)});
}

Tensor ExpandDims(const TpTensor* tensor, int64_t axis) {
  return Run<"expand_dims">({tensor}, {Attr(axis)});
}

Tensor Squeeze(const Tensor& tensor, int64_t axis) {
  return Run<"squeeze">({tensor.get()}, {Attr(axis)});
}

// The caller need not hold `given`: only the first op reads it, and an op keeps
// its inputs alive while it runs.
Tensor Read(const TpTensor* given, const Key& key) {
  Tensor tensor;
  const auto current = [&] { return tensor ? tensor.get() : given; };
  // From the back, so that an error names the axis as the caller counts it.
  int64_t axis = given->rank;
  for (auto entry = key.rbegin(); entry != key.rend(); ++entry) {
    if (entry->type != Entry::kNewAxis) --axis;
    if (entry->type == Entry::kInteger) {
      tensor = Select(current(), axis, entry->start);
    }
  }
  Region region;
  bool whole = true;
  for (const Entry& entry : key) {
    if (entry.type != Entry::kSlice) continue;
    region.Add(entry.start, entry.stop, entry.step);
    whole &=
        entry.start == 0 && entry.stop == PY_SSIZE_T_MAX && entry.step == 1;
  }
  if (!whole) {
    tensor = Run<"slice">(
        {current()}, {region.AttrOf(region.start), region.AttrOf(region.stop),
                      region.AttrOf(region.step)});
  }
  for (const Entry& entry : key) {
    if (entry.type == Entry::kNewAxis) tensor = ExpandDims(current(), axis);
    if (entry.type != Entry::kInteger) ++axis;
  }
  return tensor ? std::move(tensor) : Tensor(given);
}

// `value` lines up with tensor[key]. The result lines up with the tensor
// itself, which has an axis for each integer and none for a None.
Tensor AlignValue(Tensor value, const Key& key) {
  int64_t axis = value->rank;
  for (auto entry = key.rbegin(); entry != key.rend() && axis > 0; ++entry) {
    if (entry->type == Entry::kInteger) {
      value = ExpandDims(value.get(), axis);
      continue;
    }
    --axis;
    if (entry->type == Entry::kNewAxis) value = Squeeze(value, axis);
  }
  for (; axis > 0; --axis) value = Squeeze(value, 0);
  return value;
}

// Refuses a value that cannot be broadcast to `target`, in the caller's terms.
void CheckFits(const TpTensor& value, const TpTensor& target) {
  for (int32_t back = 1; back <= value.rank; ++back) {
    const int64_t from = value.shape[value.rank - back];
    const int64_t to =
        back <= target.rank ? target.shape[target.rank - back] : 1;
    if (from != to && from != 1 && std::min(from, to) != TP_UNKNOWN_DIM) {
      Raise(PyExc_ValueError, "assign: cannot broadcast a value of shape " +
                                  ShapeText(value) + " to shape " +
                                  ShapeText(target));
    }
  }
}

Tensor Write(const Tensor& tensor, const Key& key, const Tensor& value) {
  Region region;
  for (const Entry& entry : key) {
    if (entry.type == Entry::kSlice) {
      region.Add(entry.start, entry.stop, entry.step);
    } else if (entry.type == Entry::kInteger) {
      // A slice would clamp the index, where `select` refuses it.
      const int64_t dim = tensor->shape[region.size];
      if (dim == TP_UNKNOWN_DIM || entry.start >= dim || entry.start < -dim) {
        Select(tensor.get(), static_cast<int64_t>(region.size), entry.start);
      }
      region.Add(entry.start,
                 entry.start == -1 ? PY_SSIZE_T_MAX : entry.start + 1, 1);
    }
  }
  try {
    return Run<"assign">(
        {tensor.get(),
         value->rank == 0 ? value.get() : AlignValue(value, key).get()},
        {region.AttrOf(region.start), region.AttrOf(region.stop),
         region.AttrOf(region.step)});
  } catch (const Error& error) {
    if (error.code() == TP_INVALID_ARGUMENT) {
      CheckFits(*value.get(), *Read(tensor.get(), key).get());
    }
    throw;
  }
}

// The commonest keys with an array: integers for the first axis, or a mask of
// the leading axes.
struct LeadingIndex {
  Tensor indices;  // Empty for any other key.
  int64_t axes = 1;
};

LeadingIndex AsLeadingIndex(const Tensor& tensor, PyObject* key) {
  if (!IsTensor(key)) return {};
  Tensor array(Peek(key));
  if (array->rank == 0 || tensor->rank == 0 ||
      array->device != tensor->device || tp_num_elements(tensor.get()) < 0) {
    return {};
  }
  const Kind kind = KindOf(array->dtype);
  if (kind == Kind::kSigned || kind == Kind::kUnsigned)
    return {std::move(array)};
  if (kind != Kind::kBool || array->rank > tensor->rank ||
      !std::ranges::equal(array.shape(), tensor.shape().first(array->rank))) {
    return {};
  }
  return {Run<"flatnonzero">({array.get()}), array->rank};
}

// Whether a write is of the commonest kind with an array, which needs no
// conversion: of a tensor, at indices of the first axis.
bool WritesRows(PyObject* self, PyObject* key, PyObject* value) {
  return IsTensor(key) && IsTensor(value) &&
         Peek(key)->dtype == kDtypeOf<int64_t> && Peek(key)->rank > 0 &&
         Peek(value)->dtype == Peek(self)->dtype && Peek(value)->rank > 0 &&
         Peek(value)->rank <= Peek(self)->rank;
}

PyObject* GetItem(PyObject* self, PyObject* key) {
  return Slot(Peek(self)->device, [&] {
    if (PyLong_CheckExact(key) && Peek(self)->rank > 0) {
      return Wrap(Run<"select">({Peek(self)}, {Attr(0), Attr(ToIndex(key))}));
    }
    if (const std::optional<Key> entries = ParseKey(key, Peek(self)->rank)) {
      return Wrap(Read(Peek(self), *entries));
    }
    const Tensor tensor(Peek(self));
    if (const auto [indices, axes] = AsLeadingIndex(tensor, key); indices) {
      return Wrap(axes == 1
                      ? Run<"take">({tensor.get(), indices.get()}, {Attr(0)})
                      : Run<"take_at">({tensor.get(), indices.get()},
                                       {Attr(0), Attr(axes)}));
    }
    return CallPackage("tensorplug._indexing", "read", nb::handle(self),
                       nb::handle(key));
  });
}

int SetItem(PyObject* self, PyObject* key, PyObject* value) {
  return Slot(Peek(self)->device, [&] {
    if (value == nullptr) {
      Raise(PyExc_TypeError, "cannot delete elements of a tensor");
    }
    const std::optional<Key> entries = ParseKey(key, Peek(self)->rank);
    // Lists and NumPy's integers go straight to the target's dtype, which
    // checks their range.
    nb::object source = nb::borrow(value);
    // Some versions of NumPy give a bool __index__, but none a denominator.
    if (!PyLong_Check(value) && IsInteger(value) &&
        nb::hasattr(value, "denominator")) {
      source = Own(PyNumber_Index(value));
    } else if (IsSequence(value)) {
      source =
          AsArray(source, Wrap(Peek(self)->dtype), Wrap(Peek(self)->device));
    }
    if (!entries) {
      // The write goes through a view, so a broadcast needs its own memory
      // first.
      constexpr uint32_t kLimits =
          TP_TENSOR_COPY_ON_WRITE | TP_TENSOR_READ_ONLY;
      if ((Peek(self)->flags & kLimits) == TP_TENSOR_COPY_ON_WRITE) {
        Rebind(self, Run<"copy">({Peek(self)}));
      }
      if (WritesRows(self, key, source.ptr())) {
        Run<"assign_at">({Peek(self), Peek(key), Peek(source)}, {Attr(0)});
        return 0;
      }
      CallPackage("tensorplug._indexing", "write", nb::handle(self),
                  nb::handle(key), source);
      return 0;
    }
    const Tensor target(Peek(self));
    Rebind(self,
           Write(target, *entries, ToOperand(source, target.get(), "assign")));
    return 0;
  });
}

Py_ssize_t Length(PyObject* self) {
  return Slot([&]() -> Py_ssize_t {
    const Tensor tensor(Peek(self));
    if (tensor->rank == 0) Raise(PyExc_TypeError, "a 0-d tensor has no length");
    if (tensor->shape[0] == TP_UNKNOWN_DIM) {
      Raise(PyExc_TypeError,
            tensor->device->num_components > 0 &&
                    (tensor->flags & TP_TENSOR_TRACED) == 0
                ? "the length differs between the components; unpack the tensor"
            : tensor->varies != 0
                ? "the length differs between the components or depends on the "
                  "data, so jit does not know it; count with sum(ones_like(x))"
                : "the length depends on the data, so jit does not know it; "
                  "count with sum(mask), or keep the shape with where");
    }
    return tensor->shape[0];
  });
}

// Counts the rows first, so that a device's IndexError cannot pass for the end.
PyObject* Iterate(PyObject* self) {
  return Slot([&] {
    const Py_ssize_t length = Length(self);
    Require(length >= 0);
    const nb::handle map(reinterpret_cast<PyObject*>(&PyMap_Type));
    const nb::handle range(reinterpret_cast<PyObject*>(&PyRange_Type));
    return map(nb::handle(self).attr("__getitem__"), range(length));
  });
}

PyObject* Reversed(PyObject* self, PyObject* /*unused*/) {
  return Slot([&] {
    Require(Length(self) >= 0);
    const nb::object backwards =
        Own(PySlice_New(nullptr, nullptr, nb::int_(-1).ptr()));
    return Own(Iterate(Own(GetItem(self, backwards.ptr())).ptr()));
  });
}

// As in NumPy, about the elements rather than the rows.
int Contains(PyObject* self, PyObject* value) {
  return Slot([&] {
    const nb::object equal = Own(PyObject_RichCompare(self, value, Py_EQ));
    return PyObject_IsTrue(
        (IsTensor(equal) ? Wrap(Run<"any">({Peek(equal)})) : equal).ptr());
  });
}

}  // namespace

void AddIndexing(TypeParts& parts) {
  parts.AddSlot(Py_mp_subscript, GetItem);
  parts.AddSlot(Py_mp_ass_subscript, SetItem);
  parts.AddSlot(Py_mp_length, Length);
  parts.AddSlot(Py_tp_iter, Iterate);
  parts.AddMethod("__reversed__", Reversed, METH_NOARGS,
                  "__reversed__($self, /)\n--\n\nreversed(self)");
  parts.AddSlot(Py_sq_contains, Contains);
}

}  // namespace tp::python
