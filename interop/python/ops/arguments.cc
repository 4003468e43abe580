#include "interop/python/ops/arguments.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/open_tapes.h"
#include "interop/python/base/tensor.h"
#include "interop/python/ops/operand.h"

namespace tp::python {
namespace {

// Whether it is a 1-d array of any library.
bool IsVector(PyObject* value) {
  return !PyLong_Check(value) &&
         nb::getattr(value, "ndim", nb::none()).equal(nb::int_(1));
}

// Whether a caller may well have taken its value from a tensor's shape.
bool IsSize(const TpParam& param) {
  return (param.kind == TP_INT || param.kind == TP_INTS ||
          param.kind == TP_NUMBER) &&
         !std::string_view(param.name).starts_with("ax");
}

// A list is copied, since converting an item may run code that changes it.
nb::object Snapshot(PyObject* sequence) {
  return Own(PySequence_Tuple(sequence));
}

// The tensor to whose device the other inputs are converted. A 0-d tensor on
// the CPU is chosen only if there is no other.
PyObject* FindPeer(std::span<PyObject* const> values) {
  PyObject* peer = nullptr;
  for (PyObject* value : values) {
    if (value == nullptr || !IsTensor(value)) continue;
    if (Peek(value)->rank > 0 || !IsHostDevice(Peek(value)->device)) {
      return value;
    }
    peer = value;
  }
  return peer;
}

const TpTensor* ToInput(PyObject* value, std::span<PyObject* const> others,
                        const char* caller) {
  if (IsTensor(value)) return api->retain(Peek(value));
  PyObject* object = FindPeer(others);
  const Tensor peer(object != nullptr ? Peek(object) : nullptr);
  return ToOperand(value, peer.get(), caller).release();
}

}  // namespace

Arguments::Arguments(const TpOp& op, const Parameters& parameters,
                     PyObject* const* args, size_t count, PyObject* keywords)
    : op_(op) {
  const auto values =
      parameters.Match<Parameters::kMaxSize>(args, count, keywords);
  // Inputs and attributes are each numbered in the order of the parameters.
  for (size_t i = 0; i < op.num_params; ++i) {
    const TpParam& param = *op.params[i];
    const bool absent = !IsGiven(values[i]);
    if (param.kind < TP_OPERAND) {
      // Where the default is not None, None would mean something else.
      if (values[i] == Py_None && param.default_value.kind != TP_NONE) {
        Refuse(param, "a value", values[i]);
      }
      if (values[i] == Py_None && (param.flags & TP_PARAM_OPTIONAL) == 0 &&
          IsSize(param)) {
        RefuseUnknownSize(param);
      }
      attrs_[num_attrs_++] = absent ? TpAttr{} : ToAttr(param, values[i]);
    } else if (param.kind == TP_OPERANDS) {
      SetInputs(param, values[i] != nullptr ? values[i] : Py_None);
    } else {
      const size_t position = inputs_.all.size();
      inputs_.few[position] =
          absent && (param.flags & TP_PARAM_OPTIONAL) != 0
              ? nullptr
              : ToInput(values[i], {values.data(), op.num_params}, op.name);
      inputs_.all = {inputs_.few, position + 1};
    }
  }
  if ((op.flags & TP_OP_CREATES) != 0) {
    PyObject* device = values[op.num_params];
    if (IsGiven(device)) device_ = ToDevice(device);
  }
}

TpCall Arguments::ToCall() const {
  TpCall call = {.struct_size = sizeof(TpCall),
                 .op = &op_,
                 .inputs = inputs_.all.data(),
                 .num_inputs = inputs_.all.size(),
                 .attrs = attrs_,
                 .num_attrs = num_attrs_,
                 .num_results = op_.num_results};
  if (std::ranges::none_of(inputs_.all, [](const TpTensor* input) {
        return input != nullptr && input->device != nullptr;
      })) {
    call.device = device_ != nullptr ? device_ : DefaultDevice();
  }
  return call;
}

void Arguments::SetInputs(const TpParam& param, PyObject* value) {
  if (!IsSequence(value)) Refuse(param, "a list or tuple of tensors", value);
  const nb::object tuple = Snapshot(value);
  const std::span<PyObject* const> items = ItemsOf(tuple);
  inputs_.many.resize(items.size());
  inputs_.all = inputs_.many;
  for (size_t i = 0; i < items.size(); ++i) {
    inputs_.many[i] = ToInput(items[i], items, op_.name);
  }
}

TpAttr Arguments::ToAttr(const TpParam& param, PyObject* value) {
  switch (param.kind) {
    case TP_BOOL: {
      // Any string is true, so "none" or "false" would say the opposite.
      if (PyNumber_Check(value) == 0) Refuse(param, "a bool", value);
      const int truth = PyObject_IsTrue(value);
      Require(truth >= 0);
      return Attr(truth != 0);
    }
    case TP_INTS:
      if (IsSequence(value) || IsVector(value)) {
        const nb::object tuple = Snapshot(value);
        std::vector<int64_t>& list = lists_.emplace_front();
        list.reserve(ItemsOf(tuple).size());
        for (PyObject* item : ItemsOf(tuple)) {
          if (item == Py_None && IsSize(param)) RefuseUnknownSize(param);
          list.push_back(ToInt(item, op_.name, param.name));
        }
        return Attr(list);
      }
      [[fallthrough]];
    case TP_INT:
      return Attr(ToInt(value, op_.name, param.name));
    case TP_NUMBER:
      if (IsTensor(value) ? KindOf(Peek(value)->dtype) < Kind::kFloat
                          : PyIndex_Check(value) != 0) {
        return Attr(ToInt(value, op_.name, param.name));
      }
      [[fallthrough]];
    case TP_FLOAT: {
      if (PyNumber_Check(value) == 0 || PyComplex_Check(value)) {
        Refuse(param, "a real number", value);
      }
      if (IsTensor(value))
        CheckUntracked(Peek(value), op_.name,
                       ("the attribute " + std::string(param.name)).c_str());
      const double number = PyFloat_AsDouble(value);
      Require(PyErr_Occurred() == nullptr);
      return Attr(number);
    }
    case TP_DTYPE:
      return Attr(ToDtype(value, op_.name));
    default: {
      if (!PyUnicode_Check(value)) Refuse(param, "a string", value);
      Py_ssize_t size = 0;
      const char* text = PyUnicode_AsUTF8AndSize(value, &size);
      Require(text != nullptr);
      if (std::strlen(text) != static_cast<size_t>(size)) {
        Refuse(param, "a string without null characters", value);
      }
      return Attr(text);
    }
  }
}

void Arguments::RefuseUnknownSize(const TpParam& param) const {
  Raise(PyExc_TypeError,
        std::string(op_.name) + ": " + param.name +
            " takes integers, got None. A dimension is None if the shards are "
            "uneven or, under jit, if it depends on the data; use -1 in "
            "reshape, or a function such as zeros_like");
}

void Arguments::Refuse(const TpParam& param, const char* expected,
                       PyObject* value) const {
  Raise(PyExc_TypeError, std::string(op_.name) + ": " + param.name + " takes " +
                             expected + ", got " + TypeName(value));
}

nb::object WrapAttr(const TpAttr& attr) {
  switch (attr.kind) {
    case TP_BOOL:
      return nb::bool_(attr.i != 0);
    case TP_INT:
      return nb::int_(attr.i);
    case TP_FLOAT:
      return nb::float_(attr.f);
    case TP_INTS: {
      nb::list values;
      for (const int64_t value : IntsOf(attr)) values.append(value);
      return nb::tuple(values);
    }
    case TP_DTYPE:
      return Wrap(attr.dtype);
    case TP_STRING:
      return nb::str(attr.string);
    default:
      return nb::none();
  }
}

}  // namespace tp::python
