// What tensorplug.jit returns. A call like an earlier one runs no Python code;
// tensorplug._jit does the rest.

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "interop/python/base/context.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/module.h"
#include "interop/python/recording/matcher.h"
#include "interop/python/recording/program.h"

namespace tp::python {
namespace {

// A cache is a list of tuples with these fields, the last one used first.
enum Field {
  kProgram,
  kKey,
  // The patterns of the positional arguments, a tuple, and of the others, a
  // dict.
  kArguments,
  kKeywords,
  kRebuild,    // Makes the result from a list of tensors; None if it is one.
  kFunctions,  // Only kept alive.
};

PyObject* Get(nb::handle entry, Field field) {
  return PyTuple_GET_ITEM(entry.ptr(), field);
}

Program& ProgramOf(nb::handle entry) {
  return *nb::inst_ptr<Program>(Get(entry, kProgram));
}

// Gives an empty handle on a miss. If `fits` runs Python code, other threads
// may change the list meanwhile.
template <typename Predicate>
nb::object Find(PyObject* cache, Predicate fits) {
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(cache); ++i) {
    nb::object entry = nb::borrow(PyList_GET_ITEM(cache, i));
    if (!fits(entry)) continue;
    if (i > 0 && i < PyList_GET_SIZE(cache)) {
      PyObject** items = PySequence_Fast_ITEMS(cache);
      std::rotate(items, items + i, items + i + 1);
    }
    return entry;
  }
  return {};
}

nb::object RunEntry(nb::handle entry, TpTensors args) {
  Program& program = ProgramOf(entry);
  const nb::handle rebuild = Get(entry, kRebuild);
  if (rebuild.is_none()) {
    Tensor result;
    program.Run(args, result.out());
    return Wrap(std::move(result));
  }
  std::vector<Tensor> results(program.num_results());
  program.Run(args, Out(results));
  return rebuild(WrapAll(results));
}

struct JittedObject {
  PyObject base;
  vectorcallfunc call;
  PyObject* tracer;  // A tensorplug._jit._Tracer.
  PyObject* cache;   // The tracer's.
  PyObject* dict;
  PyObject* weak_references;
};

JittedObject& Self(PyObject* self) {
  return *reinterpret_cast<JittedObject*>(self);
}

PyObject* Call(PyObject* self, PyObject* const* args, size_t flagged_count,
               PyObject* keywords) {
  return Slot([&] {
    if (!IsRecording()) {
      Matcher matcher;
      const nb::object entry = Find(Self(self).cache, [&](nb::handle cached) {
        return matcher.Matches({Get(cached, kArguments), Get(cached, kKeywords),
                                Get(cached, kProgram)},
                               {args, static_cast<size_t>(
                                          PyVectorcall_NARGS(flagged_count))},
                               keywords) &&
               ProgramOf(cached).Accepts(matcher.tensors());
      });
      if (entry.is_valid()) return RunEntry(entry, matcher.tensors());
    }
    return Own(
        PyObject_Vectorcall(Self(self).tracer, args, flagged_count, keywords));
  });
}

PyObject* New(PyTypeObject* type, PyObject* args, PyObject* /*keywords*/) {
  return Slot([&] {
    PyObject* tracer = nullptr;
    PyObject* cache = nullptr;
    Require(PyArg_ParseTuple(args, "OO!:Jitted", &tracer, &PyList_Type,
                             &cache) != 0);
    nb::object self = Own(type->tp_alloc(type, 0));
    Self(self.ptr()).call = Call;
    Self(self.ptr()).tracer = Py_NewRef(tracer);
    Self(self.ptr()).cache = Py_NewRef(cache);
    return self;
  });
}

// There is no tp_clear: any cycle also runs through a list or a dict.
int Traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(Self(self).tracer);
  Py_VISIT(Self(self).cache);
  Py_VISIT(Self(self).dict);
  return 0;
}

void Deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (Self(self).weak_references != nullptr) PyObject_ClearWeakRefs(self);
  Py_XDECREF(Self(self).tracer);
  Py_XDECREF(Self(self).cache);
  Py_XDECREF(Self(self).dict);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* Bind(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  if (instance == nullptr || instance == Py_None) return Py_NewRef(self);
  return PyObject_CallMethod(Self(self).tracer, "bind", "OO", self, instance);
}

PyObject* Reduce(PyObject* self, PyObject* /*unused*/) {
  return PyObject_CallMethod(Self(self).tracer, "reduce", "O", self);
}

PyObject* Repr(PyObject* self) { return PyObject_Repr(Self(self).tracer); }

PyObject* Ir(PyObject* self, void* /*closure*/) {
  return PyObject_GetAttrString(Self(self).tracer, "ir");
}

}  // namespace

void BindJitted(nb::module_& module) {
  TypeParts parts;
  parts.AddSlot(Py_tp_new, New);
  parts.AddSlot(Py_tp_dealloc, Deallocate);
  parts.AddSlot(Py_tp_traverse, Traverse);
  parts.AddSlot(Py_tp_call, PyVectorcall_Call);
  parts.AddSlot(Py_tp_descr_get, Bind);
  parts.AddSlot(Py_tp_repr, Repr);
  parts.AddProperty("ir", Ir);
  parts.AddProperty("__dict__", PyObject_GenericGetDict, nullptr,
                    PyObject_GenericSetDict);
  parts.AddMethod("__reduce__", Reduce, METH_NOARGS);
  parts.AddOffset("__vectorcalloffset__", offsetof(JittedObject, call));
  parts.AddOffset("__dictoffset__", offsetof(JittedObject, dict));
  parts.AddOffset("__weaklistoffset__",
                  offsetof(JittedObject, weak_references));
  parts.Finish(module, "tensorplug._core.Jitted", sizeof(JittedObject),
               Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                   Py_TPFLAGS_IMMUTABLETYPE);

  module.def("find_entry", [](const nb::list& cache, nb::handle key,
                              const nb::list& args) {
    const std::vector<Tensor> tensors = ToTensors(args, "jit");
    const nb::object entry = Find(cache.ptr(), [&](nb::handle cached) {
      return ProgramOf(cached).Accepts(Lend(tensors)) &&
             key.equal(nb::handle(Get(cached, kKey)));
    });
    return entry.is_valid() ? entry : nb::none();
  });
  module.def("run_entry", [](const nb::tuple& entry, const nb::list& args) {
    return RunEntry(entry, Lend(ToTensors(args, "jit")));
  });
}

}  // namespace tp::python
