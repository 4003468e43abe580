#include "interop/python/recording/variable.h"

#include <memory>
#include <utility>

#include "interop/python/base/device.h"
#include "interop/python/base/dtype.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/open_tapes.h"
#include "interop/python/base/tensor.h"
#include "interop/python/module.h"
#include "interop/python/ops/operand.h"
#include "interop/python/ops/run.h"

namespace tp::python {
namespace {

// No call here is brief: it may wait for a program whose host call needs the
// GIL.

struct Release {
  void operator()(TpVariable* variable) const {
    KeepingError([&] { api->variable_release(variable); });
  }
};

struct VariableObject {
  std::unique_ptr<TpVariable, Release> cell;
};

void Initialize(VariableObject* self, nb::handle value, nb::handle dtype,
                nb::handle device) {
  const Tensor tensor = ToTensor(AsArray(value, dtype, device), "Variable");
  CheckUntracked(tensor.get(), "Variable", "a variable's first value");
  VariableObject made;
  Invoke(false, [&] {
    TpVariable* cell = nullptr;
    TpError* error = api->variable_new(Context(), tensor.get(), &cell);
    made.cell.reset(cell);
    return error;
  });
  new (self) VariableObject(std::move(made));
}

nb::object Read(const VariableObject& self) {
  Tensor value = InvokeForTensor(false, api->variable_read, self.cell.get());
  Report({.variable = self.cell.get()}, {&value, 1});
  return Wrap(std::move(value));
}

template <bool kAdd>
void Assign(const VariableObject& self, nb::handle value) {
  TpVariable* cell = self.cell.get();
  // ToOperand reads only these two fields of its peer.
  const TpTensor peer = {.device = cell->device, .dtype = cell->dtype};
  const Tensor operand = OnDevice(cell->device, [&] {
    return ToOperand(value, &peer, kAdd ? "assign_add" : "assign");
  });
  Invoke(false, [&] {
    return api->variable_assign(Context(), cell, operand.get(), kAdd);
  });
}

nb::object Shape(const VariableObject& self) {
  return WrapShape({self.cell->shape.data, self.cell->shape.size});
}

nb::str Repr(const VariableObject& self) {
  // Printing is no part of a program, so no recorder sees this read.
  Tensor value;
  try {
    Invoke(false, [&] {
      return api->variable_read(nullptr, self.cell.get(), value.out());
    });
  } catch (const Error& error) {
    return nb::str("Variable(<{}>)").format(error.what());
  }
  return nb::str("Variable({!r})").format(Wrap(std::move(value)));
}

}  // namespace

TpVariable* AsVariable(nb::handle value) {
  return nb::isinstance<VariableObject>(value) && nb::inst_ready(value)
             ? nb::inst_ptr<VariableObject>(value)->cell.get()
             : nullptr;
}

void BindVariable(nb::module_& module) {
  const auto value = nb::arg().none();
  nb::class_<VariableObject>(
      module, "Variable", nb::is_final(), nb::is_weak_referenceable(),
      "A cell that holds a tensor, which jitted functions can read and update."
      "\n\nIts shape, dtype and device never change.")
      .def("__init__", Initialize, value, nb::kw_only(),
           nb::arg("dtype") = nb::none(), nb::arg("device") = nb::none())
      .def("read", Read, "Returns its value, which no later write changes.")
      .def("assign", Assign<false>, value,
           "Sets it to a value, converted and broadcast as in x[...] = value.")
      .def("assign_add", Assign<true>, value, "Adds a value to it.")
      .def_prop_ro("shape", Shape,
                   "The dimensions; None for one that differs between "
                   "components.")
      .def_prop_ro(
          "dtype",
          [](const VariableObject& self) { return Wrap(self.cell->dtype); },
          "The type of the elements.")
      .def_prop_ro(
          "device",
          [](const VariableObject& self) { return Wrap(self.cell->device); },
          "The device that holds it.")
      // NumPy would otherwise make an array of one object.
      .def("__array__",
           [](nb::handle, const nb::args&, const nb::kwargs&) {
             Raise(PyExc_TypeError,
                   "a Variable is not an array; use its read()");
           })
      .def("__reduce__",
           [](const VariableObject& self) {
             // The copy is another variable, with a gradient of its own.
             nb::object value = Read(self);
             if (IsTracked(Peek(value)))
               value = Wrap(Run<"stop_gradient">({Peek(value)}));
             return nb::make_tuple(nb::type<VariableObject>(),
                                   nb::make_tuple(value));
           })
      .def("__repr__", Repr)
      .attr("__module__") = "tensorplug";
}

}  // namespace tp::python
