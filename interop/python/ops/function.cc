// The Python function of a row of the op table.

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "interop/python/base/device.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/module.h"
#include "interop/python/ops/arguments.h"
#include "interop/python/ops/run.h"

namespace tp::python {
namespace {

// Made once for each op and never freed.
struct OpFunction {
  explicit OpFunction(const char* name) : run(name), parameters(run.op()) {}
  Runner run;
  Parameters parameters;
};

struct OpObject {
  PyObject base;
  vectorcallfunc call;
  const OpFunction* function;
  PyObject* wider;  // Null, or as in Widened.
};

PyTypeObject* op_type = nullptr;

const OpFunction& Self(PyObject* self) {
  return *reinterpret_cast<OpObject*>(self)->function;
}

PyObject* WiderOf(PyObject* self) {
  return reinterpret_cast<OpObject*>(self)->wider;
}

// The device that a call with refused arguments was meant for: the one that it
// names, or else that of its first tensor, or else the default one.
const TpDevice* IntendedDevice(PyObject* const* args, size_t count,
                               PyObject* keywords) {
  const size_t named = keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0;
  for (size_t i = 0; i < named; ++i) {
    if (args[count + i] != Py_None &&
        PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, i),
                                         "device") == 0) {
      return TryDevice(args[count + i]);
    }
  }
  for (PyObject* arg : std::span(args, count + named)) {
    if ((PyList_Check(arg) || PyTuple_Check(arg)) && Py_SIZE(arg) > 0) {
      arg = PySequence_Fast_GET_ITEM(arg, 0);
    }
    if (IsTensor(arg)) return Peek(arg)->device;
  }
  return TryDevice(nb::none());
}

Arguments ParseArguments(const OpFunction& function, PyObject* const* args,
                         size_t count, PyObject* keywords) {
  try {
    return {function.run.op(), function.parameters, args, count, keywords};
  } catch (const std::exception&) {
    NoteFailure(IntendedDevice(args, count, keywords));
    throw;
  }
}

PyObject* Call(PyObject* self, PyObject* const* args, size_t count,
               PyObject* keywords) {
  return Slot([&]() -> nb::object {
    const Runner& run = Self(self).run;
    const Arguments arguments =
        ParseArguments(Self(self), args, PyVectorcall_NARGS(count), keywords);
    TpCall call = arguments.ToCall();
    const auto finish = [&](Tensor result) {
      if (arguments.device() == nullptr) return Wrap(std::move(result));
      return Wrap(Transfer(result, arguments.device()));
    };
    if (call.num_results == 1) [[likely]] {
      Tensor result;
      call.results = result.out();
      run(call);
      return finish(std::move(result));
    }
    std::vector<Tensor> results(call.num_results);
    call.results = Out(results);
    run(call);
    nb::list wrapped;
    for (Tensor& result : results) wrapped.append(finish(std::move(result)));
    return nb::tuple(wrapped);
  });
}

PyObject* CallWidened(PyObject* self, PyObject* const* args, size_t count,
                      PyObject* keywords) {
  return keywords == nullptr
             ? Call(self, args, count, nullptr)
             : PyObject_Vectorcall(WiderOf(self), args, count, keywords);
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
                                 param->flags, WrapAttr(param->default_value)));
  }
  return CallPackage("tensorplug._signatures", "signature", params,
                     (op.flags & TP_OP_CREATES) != 0, op.num_results);
}

template <nb::object (*Get)(const TpOp&)>
PyObject* Property(PyObject* self, void* /*closure*/) {
  return Slot([&] { return Get(Self(self).run.op()); });
}

PyObject* DocOf(PyObject* self, void* closure) {
  if (WiderOf(self) == nullptr) return Property<Doc>(self, closure);
  return PyObject_GetAttrString(WiderOf(self), "__doc__");
}

PyObject* SignatureOfOp(PyObject* self, void* closure) {
  if (WiderOf(self) == nullptr) return Property<Signature>(self, closure);
  return Slot([&] {
    return CallPackage("inspect", "signature", nb::handle(WiderOf(self)));
  });
}

PyObject* Repr(PyObject* self) {
  return PyUnicode_FromFormat("<tensorplug op %s>", Self(self).run.op().name);
}

// Being a descriptor makes `help` and `inspect` treat it as a function.
PyObject* Get(PyObject* self, PyObject* /*instance*/, PyObject* /*type*/) {
  return Py_NewRef(self);
}

PyObject* Reduce(PyObject* self, PyObject* /*unused*/) {
  return Slot([&] {
    const nb::object package = nb::module_::import_("tensorplug");
    return nb::make_tuple(
        package.attr(WiderOf(self) == nullptr ? "op" : "__getattr__"),
        nb::make_tuple(Self(self).run.op().name));
  });
}

// The object is never freed.
PyObject* NewOpObject(const char* name, PyObject* wider) {
  auto function = std::make_unique<OpFunction>(name);
  OpObject* object = PyObject_New(OpObject, op_type);
  Require(object != nullptr);
  object->call = wider == nullptr ? Call : CallWidened;
  object->function = function.release();
  object->wider = Py_XNewRef(wider);
  return &object->base;
}

nb::object FunctionOf(const char* name) {
  static auto& objects = *new std::unordered_map<std::string, PyObject*>;
  if (!objects.contains(name)) {
    PyObject* object = NewOpObject(name, nullptr);
    objects[name] = object;
  }
  return nb::borrow(objects[name]);
}

// Stands for `function`, which has the name of an op and adds keywords to it. A
// call without keywords goes straight to the op, and runs no Python code.
nb::object Widened(nb::handle function) {
  const nb::str name = function.attr("__name__");
  return nb::borrow(NewOpObject(name.c_str(), function.ptr()));
}

}  // namespace

void BindOpFunctions(nb::module_& module) {
  TypeParts parts;
  parts.AddSlot(Py_tp_call, PyVectorcall_Call);
  parts.AddSlot(Py_tp_repr, Repr);
  parts.AddSlot(Py_tp_descr_get, Get);
  parts.AddProperty("__name__", Property<Name>);
  parts.AddProperty("__qualname__", Property<FullName>);
  parts.AddProperty("__doc__", DocOf);
  parts.AddProperty("__signature__", SignatureOfOp);
  parts.AddMethod("__reduce__", Reduce, METH_NOARGS);
  parts.AddOffset("__vectorcalloffset__", offsetof(OpObject, call));
  op_type = parts.Finish(
      module, "tensorplug._core.Op", sizeof(OpObject),
      Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION);

  module.def("op", FunctionOf);
  module.def("widened", Widened);
  module.def("op_names", [] {
    nb::list names;
    for (size_t i = 0; const TpOp* op = api->op_at(i); ++i) {
      names.append(op->name);
    }
    return names;
  });
}

}  // namespace tp::python
