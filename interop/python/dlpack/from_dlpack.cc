// from_dlpack: asks a producer for its tensor by the best way that it has.

#include <array>
#include <cstring>
#include <utility>

#include "interop/python/base/context.h"
#include "interop/python/base/device.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/dlpack/capsule.h"
#include "interop/python/dlpack/import.h"
#include "interop/python/dlpack/protocol.h"
#include "interop/python/module.h"
#include "interop/python/ops/run.h"

namespace tp::python {
namespace {

// A method of METH_FASTCALL | METH_KEYWORDS.
using FastMethod = PyObject* (*)(PyObject* self, PyObject* const* args,
                                 Py_ssize_t count, PyObject* keywords);

// What a type offers, which DLPack lets consumers cache.
struct Producer {
  PyTypeObject* type = nullptr;  // Owned, so that its address stays its own.
  const DLPackExchangeAPI* table = nullptr;
  FastMethod numpy_method = nullptr;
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

// The C function of __dlpack__, if the type is NumPy's array.
FastMethod FindNumpyMethod(const PyTypeObject* type) {
  if (std::strcmp(type->tp_name, "numpy.ndarray") != 0) return nullptr;
  for (const PyMethodDef* method = type->tp_methods;
       method != nullptr && method->ml_name != nullptr; ++method) {
    if (std::strcmp(method->ml_name, "__dlpack__") == 0 &&
        method->ml_flags == (METH_FASTCALL | METH_KEYWORDS)) {
      return reinterpret_cast<FastMethod>(
          reinterpret_cast<void (*)()>(method->ml_meth));
    }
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
  const Producer producer = {.type = type,
                             .table = FindTable(object),
                             .numpy_method = FindNumpyMethod(type),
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
    RefuseImport("the tensor has no storage");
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

// NumPy's arrays are always on the host, so the plainest request usually works.
// Gives null where it does not.
DLManagedTensorVersioned* AskNumpy(FastMethod method, PyObject* source) {
  static PyObject* const kKeywords =
      nb::make_tuple(nb::handle(Intern("max_version"))).release().ptr();
  static PyObject* const kVersion = OurVersion();
  const nb::object capsule = nb::steal(method(source, &kVersion, 0, kKeywords));
  auto* managed = static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(
      capsule.ptr(), CapsuleName<DLManagedTensorVersioned>::kFresh));
  if (managed == nullptr) {
    PyErr_Clear();
    return nullptr;
  }
  // Nothing else sees the capsule, so this serves as well as renaming it.
  PyCapsule_SetDestructor(capsule.ptr(), nullptr);
  // NumPy reports the device that an array was imported from, though it reads
  // the memory on the host.
  if (managed->version.major == DLPACK_MAJOR_VERSION &&
      managed->dl_tensor.device.device_type == kDLCUDAManaged) {
    managed->dl_tensor.device = {kDLCPU, 0};
  }
  return managed;
}

// The flag for memory that comes in the legacy struct, which cannot say whether
// it is writable. If the producer's type has an in-place `+=`, its arrays may
// change, so writes go to the shared memory. Otherwise, as with JAX, a write
// gives the tensor memory of its own, as `+=` does in that library.
uint32_t LegacyFlag(PyObject* source, TpCopy copy) {
  const PyNumberMethods* number = Py_TYPE(source)->tp_as_number;
  if (number != nullptr && number->nb_inplace_add != nullptr) return 0;
  return copy == TP_COPY_NEVER ? TP_TENSOR_READ_ONLY : TP_TENSOR_COPY_ON_WRITE;
}

Tensor ImportObject(PyObject* source, TpDevice* device, TpCopy copy) {
  if (PyCapsule_CheckExact(source)) {
    // Nothing tells whether its producer forbids a write or expects to see it.
    return ImportCapsule(source, device, copy, TP_TENSOR_READ_ONLY);
  }
  if (IsTensor(source)) {
    const Tensor tensor(Peek(source));
    return Exchanging([&] {
      return Transfer(tensor, device != nullptr ? device : tensor->device,
                      copy);
    });
  }
  const Producer producer = ProducerOf(Py_TYPE(source));
  if (copy != TP_COPY_NEVER && IsRecording()) {
    CallPackage("tensorplug._imports", "note", nb::handle(source));
  }
  if (producer.numpy_method != nullptr) {
    if (auto* managed = AskNumpy(producer.numpy_method, source)) {
      return Import(managed, device, copy);
    }
  }
  DlpackPtr managed;
  if (producer.table != nullptr) managed = AskTable(*producer.table, source);
  if (producer.is_pytorch && managed != nullptr) {
    CheckHasStorage(source, *managed);
  }
  const bool has_pending_sign =
      producer.is_pytorch &&
      HasPendingSign(source,
                     managed == nullptr ||
                         managed->version.major != DLPACK_MAJOR_VERSION ||
                         managed->dl_tensor.dtype.code > kDLBfloat);
  if (has_pending_sign && copy == TP_COPY_NEVER) {
    RefuseImport("a lazily negated or conjugated tensor needs a copy");
  }
  if (managed != nullptr && !has_pending_sign) {
    return Import(managed.release(), device, copy);
  }
  const uint32_t legacy_flag = LegacyFlag(source, copy);
  if (!producer.is_pytorch)
    return ImportByMethod(source, device, copy, legacy_flag);
  const nb::object data =
      CallPackage("tensorplug._conversion", "PyTorchData", nb::handle(source));
  return ImportByMethod(data.ptr(), device,
                        has_pending_sign ? TP_COPY_IF_NEEDED : copy,
                        legacy_flag);
}

PyObject* FromDlpackFunction(PyObject* /*module*/, PyObject* const* args,
                             Py_ssize_t count, PyObject* keywords) {
  return Slot([&] {
    static const auto& parameters = *new Parameters(
        "from_dlpack", {{"x", TP_PARAM_POSITIONAL_ONLY},
                        {"device", Parameters::kOptionalKeyword},
                        {"copy", Parameters::kOptionalKeyword}});
    const auto [source, device, copy] =
        parameters.Match<3>(args, count, keywords);
    return Wrap(
        ImportObject(source, IsGiven(device) ? ToDevice(device) : nullptr,
                     copy != nullptr ? ToCopy(copy) : TP_COPY_IF_NEEDED));
  });
}

}  // namespace

void BindFromDlpack(nb::module_& module) {
  static PyMethodDef functions[] = {
      {"from_dlpack", AsCFunction(FromDlpackFunction),
       METH_FASTCALL | METH_KEYWORDS,
       "from_dlpack($module, x, /, *, device=None, copy=None)\n--\n\n"
       "Imports another library's array, or a DLPack capsule.\n\n"
       "The result shares its memory unless `device` cannot address it or "
       "`copy` is\nTrue. If `copy` is False, a copy is a BufferError."},
      {}};
  Require(PyModule_AddFunctions(module.ptr(), functions) == 0);
}

}  // namespace tp::python
