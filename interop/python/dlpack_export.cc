#include "interop/python/dlpack_export.h"

#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "interop/python/capsule.h"
#include "interop/python/device.h"
#include "interop/python/dlpack_import.h"
#include "interop/python/parameters.h"

namespace tp::python {
namespace {

template <typename Managed>
struct Deleter {
  void operator()(Managed* managed) const { managed->deleter(managed); }
};

template <typename Managed>
Managed* ExportAs(const TpTensor* tensor, const TpExport& how) {
  constexpr bool kLegacy = std::is_same_v<Managed, DLManagedTensor>;
  const bool may_copy =
      how.copy == TP_COPY_ALWAYS || (kLegacy && tensor->flags != 0);
  const bool brief = may_copy ? IsBrief(tensor) : IsCpu(tensor->device);
  const Tensor held(brief ? nullptr : tensor);
  std::unique_ptr<Managed, Deleter<Managed>> owner;
  Exchanging([&] {
    Invoke(brief, [&] {
      Managed* managed = nullptr;
      TpError* error = nullptr;
      if constexpr (kLegacy) {
        error = api->to_dlpack_legacy(Context(), tensor, &how, &managed);
      } else {
        error = api->to_dlpack(Context(), tensor, &how, &managed);
      }
      if (error == nullptr) owner.reset(managed);
      return error;
    });
  });
  return owner.release();
}

// A consumer that took the tensor has renamed the capsule.
template <typename Managed>
void DestroyCapsule(PyObject* capsule) {
  const char* name = CapsuleName<Managed>::kFresh;
  if (PyCapsule_IsValid(capsule, name) == 0) return;
  KeepingError([&] {
    Deleter<Managed>()(
        static_cast<Managed*>(PyCapsule_GetPointer(capsule, name)));
  });
}

template <typename Managed>
nb::object ExportCapsule(const TpTensor* tensor, const TpExport& how) {
  auto* managed = ExportAs<Managed>(tensor, how);
  PyObject* capsule = PyCapsule_New(managed, CapsuleName<Managed>::kFresh,
                                    DestroyCapsule<Managed>);
  if (capsule == nullptr) KeepingError([&] { managed->deleter(managed); });
  return Own(capsule);
}

intptr_t ToStream(PyObject* value, DLDevice where) {
  const int64_t stream = ToInt(value, "__dlpack__", "stream");
  if (where.device_type == kDLCPU) {
    Raise(PyExc_BufferError, "__dlpack__: on the CPU, stream must be None");
  }
  // The array API standard rules these out as ambiguous.
  if (stream < -1 || (IsCuda(where) && stream == 0) ||
      (where.device_type == kDLROCM && (stream == 1 || stream == 2))) {
    Raise(PyExc_BufferError, "__dlpack__: " + std::to_string(stream) +
                                 " names no stream of this device");
  }
  return stream;
}

bool TakesVersioned(PyObject* max_version) {
  // A consumer passes the same tuple every time.
  static PyObject* last_accepted = nullptr;
  if (max_version == last_accepted) return true;
  if (ToPair(max_version, "__dlpack__", "max_version").first < 1) return false;
  Py_XDECREF(std::exchange(last_accepted, Py_NewRef(max_version)));
  return true;
}

PyObject* Dlpack(PyObject* self, PyObject* const* args, Py_ssize_t count,
                 PyObject* keywords) {
  return Slot([&] {
    constexpr uint32_t kFlags = Parameters::kOptionalKeyword;
    static const auto& parameters =
        *new Parameters("__dlpack__", {{"stream", kFlags},
                                       {"max_version", kFlags},
                                       {"dl_device", kFlags},
                                       {"copy", kFlags}});
    const auto [stream, max_version, dl_device, copy] =
        parameters.Match<4>(args, count, keywords);
    const auto given = [](PyObject* value) {
      return value != nullptr && value != Py_None;
    };

    TpExport how = {.struct_size = sizeof how};
    if (given(copy)) how.copy = ToCopy(copy);
    if (given(dl_device)) {
      how.device = ToDlDevice(dl_device, "__dlpack__", "dl_device");
      // The runtime would read it as the tensor's own device.
      if (how.device.device_type == 0) {
        Raise(PyExc_BufferError, "__dlpack__: 0 is no DLPack device type");
      }
    }
    if (given(stream)) {
      how.stream =
          ToStream(stream, given(dl_device) ? how.device
                                            : Peek(self)->device->dl_device);
    }
    if (given(max_version) && TakesVersioned(max_version)) {
      return ExportCapsule<DLManagedTensorVersioned>(Peek(self), how);
    }
    return ExportCapsule<DLManagedTensor>(Peek(self), how);
  });
}

PyObject* DlpackDevice(PyObject* self, PyObject* /*unused*/) {
  const DLDevice where = Peek(self)->device->dl_device;
  return Py_BuildValue("(ii)", where.device_type, where.device_id);
}

// ------------------------------------------------- The exchange table ----

// A consumer asks for it by DLDevice, and kDLExtDev could be any plugin's, so
// those hand their work over to the default stream.
intptr_t WorkStreamOf(const TpDevice& device) {
  return device.dl_device.device_type == kDLExtDev ? 0 : device.stream;
}

// May be called without the GIL.
int Allocate(DLTensor* prototype, DLManagedTensorVersioned** out,
             void* error_context,
             void (*set_error)(void*, const char*, const char*)) {
  try {
    if (prototype->ndim < 0 ||
        (prototype->ndim > 0 && prototype->shape == nullptr)) {
      throw Error(TP_INVALID_ARGUMENT, "the prototype has no valid shape");
    }
    Device device;
    Check(api->device_open_dlpack(prototype->device, device.out()));
    const Ints shape(prototype->shape, prototype->ndim);
    const TpExport how = {.struct_size = sizeof how, .stream = device->stream};
    *out = ToDlpack(Op("empty")({}, {shape, prototype->dtype}, device), &how)
               .release();
    return 0;
  } catch (const Error& error) {
    set_error(
        error_context,
        error.code() == TP_RESOURCE_EXHAUSTED ? "MemoryError" : "BufferError",
        error.what());
  } catch (const std::exception& error) {
    set_error(error_context, "MemoryError", error.what());
  }
  return -1;
}

// The consumer goes on in the stream that WorkStream gives. That orders its
// work at no cost, and a device without streams finishes the tensor first.
int FromObject(void* object, DLManagedTensorVersioned** out) {
  return Slot([&] {
    const Tensor tensor =
        ToTensor(static_cast<PyObject*>(object), kExchangeTableAttribute);
    *out = Export(tensor, {.struct_size = sizeof(TpExport),
                           .stream = WorkStreamOf(*tensor->device)})
               .release();
    return 0;
  });
}

int ToObject(DLManagedTensorVersioned* managed, void** out) {
  return Slot([&] {
    *out = Wrap(Import(managed, nullptr, TP_COPY_IF_NEEDED)).release().ptr();
    return 0;
  });
}

int WorkStream(DLDeviceType type, int32_t id, void** stream) {
  return Slot([&] {
    *stream = nullptr;
    if (type == kDLExtDev) return 0;
    Device device;
    Exchanging(
        [&] { Check(api->device_open_dlpack({type, id}, device.out())); });
    *stream = reinterpret_cast<void*>(device->stream);
    return 0;
  });
}

}  // namespace

DlpackPtr Export(const Tensor& tensor, const TpExport& how) {
  return DlpackPtr(ExportAs<DLManagedTensorVersioned>(tensor.get(), how));
}

void AddDlpackExport(TypeParts& parts) {
  parts.AddMethod("__dlpack__", Dlpack, METH_FASTCALL | METH_KEYWORDS,
                  "__dlpack__($self, /, *, stream=None, max_version=None, "
                  "dl_device=None, copy=None)\n--\n\n"
                  "Exports the tensor as a DLPack capsule.");
  parts.AddMethod("__dlpack_device__", DlpackDevice, METH_NOARGS,
                  "__dlpack_device__($self, /)\n--\n\n"
                  "Returns DLPack's type and number of the device.");
}

void BindExchangeTable() {
  // The optional export of a bare DLTensor is left out: with no flags, it would
  // hand out read-only memory as writable.
  static DLPackExchangeAPI table = {
      .header = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}},
      .managed_tensor_allocator = Allocate,
      .managed_tensor_from_py_object_no_sync = FromObject,
      .managed_tensor_to_py_object_no_sync = ToObject,
      .current_work_stream = WorkStream};
  nb::setattr(reinterpret_cast<PyObject*>(tensor_type), kExchangeTableAttribute,
              Own(PyCapsule_New(&table, kExchangeTableName, nullptr)));
}

}  // namespace tp::python
