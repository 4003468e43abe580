// What tensorplug.jit returns. It finds a call's program in the runtime's cache
// without running Python code; tensorplug._jit traces the ones that are
// missing.

#include <cstddef>
#include <exception>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "interop/python/base/context.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/module.h"
#include "interop/python/recording/nesting.h"
#include "interop/python/recording/program.h"
#include "interop/python/recording/signature.h"

namespace tp::python {
namespace {

// The runtime's cache. The note of each function is the address of an entry,
// which a tensorplug._jit._Programs keeps alive where the garbage collector
// sees it.
struct Cache {
  explicit Cache(size_t capacity) { Check(api->cache_new(capacity, &cache)); }
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  ~Cache() {
    KeepingError([&] { api->cache_free(cache); });
  }

  TpCache* cache = nullptr;
  // The entry of the last call, unless that was recorded, and its key. It is
  // the cache's newest, so using it again needs no lookup.
  PyObject* last = nullptr;
  std::vector<int64_t> last_key;
};

// An entry is a tuple with these fields.
enum Field {
  kProgram,
  kStatics,    // A list; see Signature.
  kRebuild,    // Makes the result from a list of tensors; None if it is one.
  kFunctions,  // Only kept alive.
};

PyObject* Get(nb::handle entry, Field field) {
  return PyTuple_GET_ITEM(entry.ptr(), field);
}

Program& ProgramOf(nb::handle entry) {
  return *nb::inst_ptr<Program>(Get(entry, kProgram));
}

nb::object RunEntry(nb::handle entry, TpTensors args, bool recording) {
  Program& program = ProgramOf(entry);
  const nb::handle rebuild = Get(entry, kRebuild);
  if (rebuild.is_none()) {
    Tensor result;
    program.Run(args, result.out(), recording);
    return Wrap(std::move(result));
  }
  std::vector<Tensor> results(program.num_results());
  program.Run(args, Out(results), recording);
  return rebuild(WrapAll(results));
}

struct JittedObject {
  PyObject base;
  vectorcallfunc call;
  PyObject* tracer;  // A tensorplug._jit._Tracer.
  PyObject* cache;   // A Cache, whose entries the tracer holds.
  PyObject* dict;
  PyObject* weak_references;
};

JittedObject& Self(PyObject* self) {
  return *reinterpret_cast<JittedObject*>(self);
}

// Traces the call, and gives the entry that it has offered to the cache.
nb::object AddProgram(PyObject* self, Cache& cache, Signature& signature,
                      nb::handle arguments) {
  const nb::handle tracer = Self(self).tracer;
  nb::object entry = tracer.attr("trace")(arguments, signature.tensor_objects(),
                                          signature.statics());
  intptr_t dropped = 0;
  cache.last = nullptr;
  Check(api->cache_add(Context(), cache.cache, signature.key(),
                       signature.tensors(), ProgramOf(entry).get(),
                       reinterpret_cast<intptr_t>(entry.ptr()), &dropped));
  if (dropped != 0) tracer.attr("forget")(dropped);
  return entry;
}

// As a tuple and a dict.
nb::tuple Collect(std::span<PyObject* const> args, PyObject* names) {
  nb::list positional;
  for (PyObject* arg : args) positional.append(nb::handle(arg));
  const nb::dict keywords;
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    keywords[nb::handle(PyTuple_GET_ITEM(names, i))] =
        nb::handle(args.data()[args.size() + i]);
  }
  return nb::make_tuple(nb::tuple(positional), keywords);
}

nb::object RunBody(PyObject* self, std::span<PyObject* const> args,
                   PyObject* names) {
  return nb::handle(Self(self).tracer).attr("run_body")(Collect(args, names));
}

using Function = std::unique_ptr<TpFunction, void (*)(TpFunction*)>;

// As RunBody, so that its writes to variables are those of a call of
// `function`.
nb::object RunBodyOf(const Function& function, PyObject* self,
                     std::span<PyObject* const> args, PyObject* names) {
  nb::object result;
  std::exception_ptr thrown;
  auto body = [&]() -> TpError* {
    const Gil gil;
    try {
      result = RunBody(self, args, names);
      // A device may report a failure late, and nothing must be stored then.
      for (const Tensor& tensor : ToTensors(
               CallPackage("tensorplug._jit", "tensors_in", result), "jit")) {
        Invoke(false,
               [&] { return api->wait(Context(), nullptr, tensor.get()); });
      }
      return nullptr;
    } catch (const std::exception&) {
      thrown = std::current_exception();
      return api->error_new(TP_UNKNOWN, "the function raised an exception");
    }
  };
  TpError* (*call)(void*) = [](void* argument) {
    return (*static_cast<decltype(body)*>(argument))();
  };
  try {
    Invoke(false, [&] {
      return api->function_run_body(Context(), function.get(), call, &body);
    });
  } catch (const Error&) {
    if (thrown) std::rethrow_exception(thrown);
    throw;
  }
  return result;
}

// Gives the entry for a call, or null if the Python function itself must run.
// In that case `traced` is set to the call's traced function, if there is one,
// for RunBodyOf.
[[gnu::noinline]] nb::object Find(PyObject* self, Cache& cache,
                                  Signature& signature,
                                  std::span<PyObject* const> args,
                                  PyObject* names, Function& traced) {
  nb::object added;
  while (true) {
    TpLookup found;
    cache.last = nullptr;
    Check(api->cache_find(Context(), cache.cache, signature.key(),
                          signature.tensors(), &found));
    if (found.function == nullptr) {
      if (found.run_body) return {};
      added = AddProgram(self, cache, signature, Collect(args, names));
      continue;
    }
    Function function(found.function, api->function_free);
    cache.last_key.assign(signature.key().data,
                          signature.key().data + signature.key().size);
    nb::object entry = nb::borrow(reinterpret_cast<PyObject*>(found.note));
    if (!IsRecording()) cache.last = entry.ptr();
    // Another thread may be changing an argument, which would then never match.
    if (!entry.is(added) && !signature.MatchStatics(Get(entry, kStatics))) {
      continue;
    }
    if (!found.run_body) return entry;
    traced = std::move(function);
    return {};
  }
}

// A refusal skips the function's collectives, so its devices are told.
Signature SignatureOf(std::span<PyObject* const> args, PyObject* names) {
  try {
    return {args, names};
  } catch (const std::exception&) {
    for (PyObject* arg : args) {
      if (IsTensor(arg)) NoteFailure(Peek(arg)->device);
    }
    throw;
  }
}

PyObject* Call(PyObject* self, PyObject* const* values, size_t flagged_count,
               PyObject* names) {
  return Slot([&] {
    const std::span args(values, PyVectorcall_NARGS(flagged_count));
    const bool recording = IsRecording();
    // Under a trace, the arguments need not be hashable.
    if (recording && IsTracing()) return RunBody(self, args, names);
    Cache& cache = *nb::inst_ptr<Cache>(Self(self).cache);
    Signature signature = SignatureOf(args, names);
    nb::object entry = nb::borrow(cache.last);
    if (recording || !entry.is_valid() || !signature.HasKey(cache.last_key) ||
        !api->function_accepts(ProgramOf(entry).get(), signature.tensors()) ||
        !signature.MatchStatics(Get(entry, kStatics))) {
      Function traced(nullptr, api->function_free);
      entry = Find(self, cache, signature, args, names, traced);
      if (traced) return RunBodyOf(traced, self, args, names);
    }
    return entry.is_valid() ? RunEntry(entry, signature.tensors(), recording)
                            : RunBody(self, args, names);
  });
}

PyObject* New(PyTypeObject* type, PyObject* args, PyObject* /*keywords*/) {
  return Slot([&] {
    PyObject* tracer = nullptr;
    PyObject* cache = nullptr;
    Require(PyArg_ParseTuple(args, "OO!:Jitted", &tracer,
                             nb::type<Cache>().ptr(), &cache) != 0);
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

PyObject* Describe(PyObject* self) { return PyObject_Repr(Self(self).tracer); }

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
  parts.AddSlot(Py_tp_repr, Describe);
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

  nb::class_<Cache>(module, "Cache", nb::is_final()).def(nb::init<size_t>());
  module.def(
      "nesting_of",
      [](nb::handle value) -> int { return NestingOf(value.ptr()); },
      nb::arg().none());
  module.def(
      "attributes_of",
      [](nb::handle value) { return AttributesOf(value.ptr()); },
      nb::arg().none());
}

}  // namespace tp::python
