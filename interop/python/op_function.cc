#include "interop/python/op_function.h"

#include <structmember.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "interop/python/arguments.h"
#include "interop/python/call.h"
#include "interop/python/device.h"
#include "interop/python/dtype.h"
#include "interop/python/tensor.h"

namespace tp::python {
namespace {

// Made once for each op and never freed.
struct OpObject {
  PyObject base;
  vectorcallfunc call;
  const TpOp* op;
  const Parameters* parameters;
};

PyTypeObject* op_type = nullptr;

const OpObject& Self(PyObject* self) {
  return *reinterpret_cast<OpObject*>(self);
}

PyObject* Call(PyObject* self, PyObject* const* args, size_t count,
               PyObject* keywords) {
  return Slot([&]() -> nb::object {
    const TpOp* op = Self(self).op;
    const Arguments arguments(*op, *Self(self).parameters, args,
                              PyVectorcall_NARGS(count), keywords);
    TpCall call = arguments.ToCall();
    const auto finish = [&](Tensor result) {
      if (arguments.device() == nullptr) return Wrap(std::move(result));
      return Wrap(Transfer(result, arguments.device()));
    };
    if (op->num_results == 1) [[likely]] {
      Tensor result;
      call.results = result.out();
      Run(call);
      return finish(std::move(result));
    }
    static_assert(sizeof(Tensor) == sizeof(TpTensor*));
    std::vector<Tensor> results(op->num_results);
    call.results = reinterpret_cast<TpTensor**>(results.data());
    Run(call);
    nb::list wrapped;
    for (Tensor& result : results) wrapped.append(finish(std::move(result)));
    return nb::tuple(wrapped);
  });
}

nb::object WrapDefault(const TpAttr& attr) {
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

nb::object FullName(const TpOp& op) { return nb::str(op.name); }
nb::object Name(const TpOp& op) {
  const char* dot = std::strrchr(op.name, '.');
  return nb::str(dot != nullptr ? dot + 1 : op.name);
}
nb::object Doc(const TpOp& op) {
  return nb::str(op.doc != nullptr ? op.doc : "");
}
nb::object Signature(const TpOp& op) {
  nb::list params;
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    params.append(nb::make_tuple(param->name, static_cast<int>(param->kind),
                                 param->flags,
                                 WrapDefault(param->default_value)));
  }
  return CallPackage("tensorplug._signatures", "signature", params,
                     (op.flags & TP_OP_CREATES) != 0, op.num_results);
}

template <nb::object (*Get)(const TpOp&)>
PyObject* Property(PyObject* self, void* /*closure*/) {
  return Slot([&] { return Get(*Self(self).op); });
}

PyObject* Repr(PyObject* self) {
  return PyUnicode_FromFormat("<tensorplug op %s>", Self(self).op->name);
}

// Being a descriptor makes `help` and `inspect` treat it as a function.
PyObject* Get(PyObject* self, PyObject* /*instance*/, PyObject* /*type*/) {
  return Py_NewRef(self);
}

PyObject* Reduce(PyObject* self, PyObject* /*unused*/) {
  return Slot([&] {
    return nb::make_tuple(nb::module_::import_("tensorplug").attr("op"),
                          nb::make_tuple(Self(self).op->name));
  });
}

PyGetSetDef properties[] = {
    {"__name__", Property<Name>},
    {"__qualname__", Property<FullName>},
    {"__doc__", Property<Doc>},
    {"__signature__", Property<Signature>},
    {},
};
PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(OpObject, call), READONLY},
    {},
};
PyMethodDef methods[] = {{"__reduce__", Reduce, METH_NOARGS}, {}};

nb::object FunctionOf(const TpOp* op) {
  static auto& objects = *new std::unordered_map<const TpOp*, PyObject*>;
  if (!objects.contains(op)) {
    auto parameters = std::make_unique<Parameters>(*op);
    OpObject* object = PyObject_New(OpObject, op_type);
    Require(object != nullptr);
    object->call = Call;
    object->op = op;
    object->parameters = parameters.release();
    objects[op] = &object->base;
  }
  return nb::borrow(objects[op]);
}

}  // namespace

void BindOpFunctions(nb::module_& module) {
  TypeParts parts;
  parts.AddSlot(Py_tp_call, PyVectorcall_Call);
  parts.AddSlot(Py_tp_repr, Repr);
  parts.AddSlot(Py_tp_descr_get, Get);
  parts.AddSlot(Py_tp_getset, properties);
  parts.AddSlot(Py_tp_members, members);
  parts.AddSlot(Py_tp_methods, methods);
  parts.slots.push_back({});
  PyType_Spec spec = {.name = "tensorplug.Op",
                      .basicsize = sizeof(OpObject),
                      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL |
                               Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      .slots = parts.slots.data()};
  nb::object type = Own(PyType_FromSpec(&spec));
  module.attr("Op") = type;
  op_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());

  module.def("op", [](const char* name) { return FunctionOf(FindOp(name)); });
  module.def("op_names", [] {
    nb::list names;
    for (size_t i = 0; const TpOp* op = api->op_at(i); ++i) {
      names.append(op->name);
    }
    return names;
  });
}

}  // namespace tp::python
