#include "interop/python/dlpack_import.h"

#include <array>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "interop/python/capsule.h"
#include "interop/python/device.h"
#include "interop/python/dlpack_export.h"
#include "interop/python/dtype.h"
#include "interop/python/parameters.h"
#include "interop/python/tensor.h"

namespace tp::python {
namespace {

constexpr char kCaller[] = "from_dlpack";

[[noreturn]] void Refuse(const std::string& reason) {
  Raise(PyExc_BufferError, std::string(kCaller) + ": " + reason);
}

PyObject* Intern(const char* text) {
  return Own(PyUnicode_InternFromString(text)).release().ptr();
}

// Whether the import only wraps host memory for the CPU.
bool OnlyWraps(const DLTensor& tensor, const TpDevice* device, TpCopy copy) {
  return copy != TP_COPY_ALWAYS && IsHostMemory(tensor.device) &&
         (device == nullptr || IsCpu(device));
}

template <typename Managed>
Managed* Take(PyObject* capsule) {
  void* managed = PyCapsule_GetPointer(capsule, CapsuleName<Managed>::kFresh);
  Require(managed != nullptr &&
          PyCapsule_SetName(capsule, CapsuleName<Managed>::kUsed) == 0);
  return static_cast<Managed*>(managed);
}

bool HoldsCopy(PyObject* capsule) {
  const char* name = CapsuleName<DLManagedTensorVersioned>::kFresh;
  if (PyCapsule_IsValid(capsule, name) == 0) return false;
  const auto* managed = static_cast<DLManagedTensorVersioned*>(
      PyCapsule_GetPointer(capsule, name));
  return managed->version.major == DLPACK_MAJOR_VERSION &&
         (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0;
}

Tensor ImportCapsule(PyObject* capsule, TpDevice* device, TpCopy copy) {
  using Versioned = CapsuleName<DLManagedTensorVersioned>;
  using Legacy = CapsuleName<DLManagedTensor>;
  if (!PyCapsule_CheckExact(capsule)) {
    Refuse("__dlpack__ returned " + TypeName(capsule) + ", not a capsule");
  }
  const char* text = PyCapsule_GetName(capsule);
  const std::string_view name = text != nullptr ? text : "";
  if (name == Versioned::kFresh) {
    return Import(Take<DLManagedTensorVersioned>(capsule), device, copy);
  }
  if (name == Legacy::kFresh) {
    return Import(Take<DLManagedTensor>(capsule), device, copy);
  }
  if (name == Versioned::kUsed || name == Legacy::kUsed) {
    Refuse("the capsule has been consumed already");
  }
  Refuse("a capsule named '" + std::string(name) + "' holds no DLPack tensor");
}

// ------------------------------------------------- Types of producers ----

// What a type offers, which DLPack lets consumers cache.
struct Producer {
  PyTypeObject* type = nullptr;  // Owned, so that its address stays its own.
  const DLPackExchangeAPI* table = nullptr;
  PyObject* numpy_method = nullptr;  // ndarray.__dlpack__, borrowed.
  bool is_pytorch = false;
};

// A subclass that overrides __dlpack__ does not want an inherited table used.
const DLPackExchangeAPI* FindTable(nb::handle type) {
  for (const nb::handle base : type.attr("__mro__")) {
    const nb::object attributes = base.attr("__dict__");
    const nb::object capsule = attributes.attr("get")(kExchangeTableAttribute);
    if (PyCapsule_IsValid(capsule.ptr(), kExchangeTableName) != 0) {
      const auto* header = static_cast<const DLPackExchangeAPIHeader*>(
          PyCapsule_GetPointer(capsule.ptr(), kExchangeTableName));
      while (header != nullptr &&
             header->version.major != DLPACK_MAJOR_VERSION) {
        header = header->prev_api;
      }
      return reinterpret_cast<const DLPackExchangeAPI*>(header);
    }
    if (!attributes.attr("get")("__dlpack__").is_none()) break;
  }
  return nullptr;
}

Producer ProducerOf(PyTypeObject* type) {
  static std::array<Producer, 8> recent;
  static size_t next = 0;
  for (const Producer& producer : recent) {
    if (producer.type == type) return producer;
  }
  const nb::handle object(reinterpret_cast<PyObject*>(type));
  const bool is_ndarray =
      std::strcmp(type->tp_name, "numpy.ndarray") == 0 &&
      PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0;
  const Producer producer = {
      .type = type,
      .table = FindTable(object),
      .numpy_method =
          is_ndarray ? nb::getattr(object, "__dlpack__", nb::handle()).ptr()
                     : nullptr,
      .is_pytorch = nb::hasattr(object, "resolve_neg")};
  object.inc_ref();
  Py_XDECREF(std::exchange(recent[next++ % recent.size()], producer).type);
  return producer;
}

// PyTorch may keep a negation or a conjugation as a flag that DLPack cannot
// carry, and exports the memory without it.
bool HasPendingSign(PyObject* source, bool may_be_complex) {
  static PyObject* const kIsNeg = Intern("is_neg");
  static PyObject* const kIsConj = Intern("is_conj");
  const auto ask = [&](PyObject* name) {
    return Own(PyObject_CallMethodNoArgs(source, name)).is(Py_True);
  };
  return ask(kIsNeg) || (may_be_complex && ask(kIsConj));
}

// PyTorch exports a view of a tensor without storage, such as a fake or a
// masked one, as null plus the view's offset.
void CheckHasStorage(PyObject* source,
                     const DLManagedTensorVersioned& managed) {
  static PyObject* const kOffset = Intern("storage_offset");
  constexpr uintptr_t kLargestOffset = uintptr_t{1} << 44;
  if (managed.version.major != DLPACK_MAJOR_VERSION) return;
  const auto address = reinterpret_cast<uintptr_t>(managed.dl_tensor.data);
  if (address == 0 || address > kLargestOffset) return;
  const auto offset =
      nb::cast<uintptr_t>(Own(PyObject_CallMethodNoArgs(source, kOffset)));
  if (address == offset * (managed.dl_tensor.dtype.bits / 8)) {
    Refuse("the tensor has no storage");
  }
}

// Gives null if __dlpack__ is the better way: it explains its refusals, and
// orders the work of other devices before our stream.
DlpackPtr AskTable(const DLPackExchangeAPI& table, PyObject* source) {
  DLManagedTensorVersioned* managed = nullptr;
  if (table.managed_tensor_from_py_object_no_sync(source, &managed) != 0 ||
      managed == nullptr) {
    Require(PyErr_Occurred() == nullptr ||
            (PyErr_ExceptionMatches(PyExc_Exception) != 0 &&
             nb::hasattr(nb::handle(source).type(), "__dlpack__")));
    PyErr_Clear();
    return nullptr;
  }
  DlpackPtr owner(managed);
  if (managed->version.major == DLPACK_MAJOR_VERSION &&
      managed->dl_tensor.device.device_type != kDLCPU) {
    return nullptr;
  }
  return owner;
}

// --------------------------------------------------------- __dlpack__ ----

// The arguments of __dlpack__ that are not null.
struct Request {
  nb::object stream;
  nb::object dl_device;
  PyObject* copy = nullptr;
};

PyObject* OurVersion() {
  static PyObject* const kVersion =
      nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION)
          .release()
          .ptr();
  return kVersion;
}

// Older producers know fewer keywords, and the import makes up for those.
nb::object AskMethod(PyObject* source, const Request& request) {
  static PyObject* const kMethod = Intern("__dlpack__");
  // From the oldest to the newest.
  static const std::array kKeywords = {Intern("stream"), Intern("max_version"),
                                       Intern("dl_device"), Intern("copy")};
  const std::array values = {request.stream.ptr(), OurVersion(),
                             request.dl_device.ptr(), request.copy};
  std::array<PyObject*, 1 + values.size()> args = {source};
  std::array<PyObject*, values.size()> names{};
  size_t count = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == nullptr) continue;
    names[count] = kKeywords[i];
    args[++count] = values[i];
  }
  for (;; --count) {
    // This reads only the first `count` names.
    const nb::object keywords =
        Own(PyTuple_Pack(count, names[0], names[1], names[2], names[3]));
    PyObject* capsule = PyObject_VectorcallMethod(
        kMethod, args.data(), 1, count > 0 ? keywords.ptr() : nullptr);
    if (capsule != nullptr) return nb::steal(capsule);
    Require(count > 0 && PyErr_ExceptionMatches(PyExc_TypeError) != 0);
    PyErr_Clear();
  }
}

// NumPy's arrays are always on the host, so the plainest request usually works.
// Gives null where it does not.
DLManagedTensorVersioned* AskNumpy(PyObject* method, PyObject* source) {
  using Name = CapsuleName<DLManagedTensorVersioned>;
  static PyObject* const kKeywords =
      nb::make_tuple(nb::steal(Intern("max_version"))).release().ptr();
  PyObject* const args[] = {source, OurVersion()};
  const nb::object capsule =
      nb::steal(PyObject_Vectorcall(method, args, 1, kKeywords));
  void* managed = PyCapsule_GetPointer(capsule.ptr(), Name::kFresh);
  if (managed == nullptr) {
    PyErr_Clear();
    return nullptr;
  }
  PyCapsule_SetName(capsule.ptr(), Name::kUsed);
  auto* taken = static_cast<DLManagedTensorVersioned*>(managed);
  // NumPy repeats where an array came from, though it reads it on the host.
  if (taken->version.major == DLPACK_MAJOR_VERSION &&
      taken->dl_tensor.device.device_type == kDLCUDAManaged) {
    taken->dl_tensor.device = {kDLCPU, 0};
  }
  return taken;
}

// Says how memory on the producer's device is to reach us.
void AddressDevice(PyObject* source, const TpDevice* device, TpCopy copy,
                   Request& request) {
  static PyObject* const kMethod = Intern("__dlpack_device__");
  if (PyObject_HasAttr(source, kMethod) == 0) return;
  const DLDevice where =
      ToDlDevice(Own(PyObject_CallMethodNoArgs(source, kMethod)).ptr(), kCaller,
                 "the result of __dlpack_device__");
  if (IsHostMemory(where)) return;

  Device owner;
  if (device == nullptr || device->dl_device.device_type != where.device_type ||
      device->dl_device.device_id != where.device_id) {
    try {
      Invoke(false,
             [&] { return api->device_open_dlpack(where, owner.out()); });
    } catch (const Error& error) {
      if (device == nullptr || copy == TP_COPY_NEVER) {
        Raise(PyExc_BufferError, error.what());
      }
      // No plugin can address it, so the producer must copy it to the host.
      request.dl_device = nb::make_tuple(static_cast<int>(kDLCPU), 0);
      return;
    }
    device = owner.get();
  }
  if (device->stream != 0 || where.device_type == kDLROCM) {
    request.stream = nb::int_(device->stream);
  } else {
    // CUDA's default stream is called 1.
    request.stream = IsCuda(where) ? nb::cast(1) : nb::none();
  }
}

Tensor ImportByMethod(PyObject* source, TpDevice* device, TpCopy copy) {
  Request request;
  AddressDevice(source, device, copy, request);
  if (copy == TP_COPY_NEVER) request.copy = Py_False;
  bool answered = false;
  const auto ask_and_import = [&] {
    const nb::object capsule = AskMethod(source, request);
    answered = true;
    if (copy == TP_COPY_NEVER && HoldsCopy(capsule.ptr())) {
      Refuse("the producer made a copy, which is forbidden");
    }
    return ImportCapsule(capsule.ptr(), device, copy);
  };
  try {
    // A copy is ours to make where possible: aligned, and on the right device.
    return ask_and_import();
  } catch (nb::python_error& refusal) {
    // The CPU takes any legal layout, but another device may need a dense one.
    if (copy == TP_COPY_NEVER || !refusal.matches(PyExc_BufferError) ||
        (answered && !request.stream.is_valid())) {
      throw;
    }
    request.copy = Py_True;
    try {
      return ask_and_import();
    } catch (nb::python_error& again) {
      throw again.matches(PyExc_Exception) ? refusal : again;
    }
  }
}

Tensor ImportObject(PyObject* source, TpDevice* device, TpCopy copy) {
  if (PyCapsule_CheckExact(source)) return ImportCapsule(source, device, copy);
  if (IsTensor(source)) {
    const Tensor tensor(Peek(source));
    return Exchanging([&] {
      return Transfer(tensor, device != nullptr ? device : tensor->device,
                      copy);
    });
  }
  const Producer producer = ProducerOf(Py_TYPE(source));
  if (producer.numpy_method != nullptr) {
    if (auto* managed = AskNumpy(producer.numpy_method, source)) {
      return Import(managed, device, copy);
    }
  }
  DlpackPtr managed;
  if (producer.table != nullptr) managed = AskTable(*producer.table, source);
  if (producer.is_pytorch && managed != nullptr)
    CheckHasStorage(source, *managed);
  if (producer.is_pytorch &&
      HasPendingSign(source,
                     managed == nullptr ||
                         managed->version.major != DLPACK_MAJOR_VERSION ||
                         managed->dl_tensor.dtype.code > kDLBfloat)) {
    if (copy == TP_COPY_NEVER) {
      Refuse("a lazily negated or conjugated tensor needs a copy");
    }
    const nb::object resolved =
        nb::handle(source).attr("detach")().attr("resolve_conj")().attr(
            "resolve_neg")();
    return ImportByMethod(resolved.ptr(), device, TP_COPY_IF_NEEDED);
  }
  if (managed != nullptr) return Import(managed.release(), device, copy);
  return ImportByMethod(source, device, copy);
}

PyObject* FromDlpackFunction(PyObject* /*module*/, PyObject* const* args,
                             Py_ssize_t count, PyObject* keywords) {
  return Slot([&] {
    static const auto& parameters =
        *new Parameters(kCaller, {{"x", TP_PARAM_POSITIONAL_ONLY},
                                  {"device", Parameters::kOptionalKeyword},
                                  {"copy", Parameters::kOptionalKeyword}});
    const auto [source, device, copy] =
        parameters.Match<3>(args, count, keywords);
    return Wrap(ImportObject(
        source,
        device != nullptr && device != Py_None ? ToDevice(device) : nullptr,
        copy != nullptr ? ToCopy(copy) : TP_COPY_IF_NEEDED));
  });
}

// The same memory as another dtype of the same size, for the dtypes that NumPy
// holds but does not exchange.
nb::object Reinterpret(nb::handle value, nb::handle type) {
  const Tensor tensor = ToTensor(value, "reinterpret");
  const DLDataType dtype = ToDtype(type, "reinterpret");
  if (dtype.bits != tensor->dtype.bits) Refuse("the dtypes differ in size");
  DlpackPtr managed = Export(tensor, {.struct_size = sizeof(TpExport)});
  managed->dl_tensor.dtype = dtype;
  return Wrap(Import(managed.release(), tensor->device, TP_COPY_IF_NEEDED));
}

}  // namespace

Tensor Import(DLManagedTensorVersioned* managed, TpDevice* device,
              TpCopy copy) {
  const bool brief = managed->version.major != DLPACK_MAJOR_VERSION ||
                     OnlyWraps(managed->dl_tensor, device, copy);
  Tensor result;
  Exchanging([&] {
    Invoke(brief, [&] {
      return api->from_dlpack(Context(), managed, device, copy, result.out());
    });
  });
  return result;
}

Tensor Import(DLManagedTensor* managed, TpDevice* device, TpCopy copy) {
  Tensor result;
  Exchanging([&] {
    Invoke(OnlyWraps(managed->dl_tensor, device, copy), [&] {
      return api->from_dlpack_legacy(Context(), managed, device, copy,
                                     result.out());
    });
  });
  return result;
}

void BindDlpackImport(nb::module_& module) {
  static PyMethodDef functions[] = {
      {kCaller, AsCFunction(FromDlpackFunction), METH_FASTCALL | METH_KEYWORDS,
       "from_dlpack($module, x, /, *, device=None, copy=None)\n--\n\n"
       "Imports another library's array, or a DLPack capsule.\n\n"
       "The result shares its memory unless `device` cannot address it or "
       "`copy` is\nTrue. If `copy` is False, a copy is a BufferError."},
      {}};
  Require(PyModule_AddFunctions(module.ptr(), functions) == 0);
  module.def("reinterpret", Reinterpret);
}

}  // namespace tp::python
