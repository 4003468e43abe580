#include "interop/python/dlpack/export.h"

#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "interop/dlpack/managed.h"
#include "interop/python/base/device.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/open_tapes.h"
#include "interop/python/base/tensor.h"
#include "interop/python/base/type_parts.h"
#include "interop/python/dlpack/capsule.h"
#include "interop/python/module.h"
#include "interop/python/ops/run.h"

namespace tp::python {
namespace {

using tensorplug::dlpack::CallDeleter;

template <typename Managed>
Managed* ExportAs(const TpTensor* tensor, const TpExport& how) {
  constexpr bool kLegacy = std::is_same_v<Managed, DLManagedTensor>;
  CheckUntracked(tensor, "export", "another library's array",
                 PyExc_BufferError);
  const bool may_copy =
      how.copy == TP_COPY_ALWAYS || (kLegacy && tensor->flags != 0);
  const bool brief = may_copy ? IsBrief(tensor) : IsHostDevice(tensor->device);
  const Tensor held(brief ? nullptr : tensor);
  std::unique_ptr<Managed, CallDeleter> owner;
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
    CallDeleter()(static_cast<Managed*>(PyCapsule_GetPointer(capsule, name)));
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

    TpExport how = {.struct_size = sizeof how};
    if (IsGiven(copy)) how.copy = ToCopy(copy);
    if (IsGiven(dl_device)) {
      how.device = ToDlDevice(dl_device, "__dlpack__", "dl_device");
      // The runtime would read it as the tensor's own device.
      if (how.device.device_type == 0) {
        Raise(PyExc_BufferError, "__dlpack__: 0 is no DLPack device type");
      }
    }
    if (IsGiven(stream)) {
      how.stream =
          ToStream(stream, IsGiven(dl_device) ? how.device
                                              : Peek(self)->device->dl_device);
    }
    if (IsGiven(max_version) && TakesVersioned(max_version)) {
      return ExportCapsule<DLManagedTensorVersioned>(Peek(self), how);
    }
    return ExportCapsule<DLManagedTensor>(Peek(self), how);
  });
}

PyObject* DlpackDevice(PyObject* self, PyObject* /*unused*/) {
  const DLDevice where = Peek(self)->device->dl_device;
  return Py_BuildValue("(ii)", where.device_type, where.device_id);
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

}  // namespace tp::python
