#include "interop/python/dlpack/import.h"

#include <string_view>

#include "interop/python/base/device.h"
#include "interop/python/base/invoke.h"
#include "interop/python/dlpack/capsule.h"

namespace tp::python {
namespace {

// Whether the import only wraps host memory for the CPU.
bool OnlyWraps(const DLTensor& tensor, const TpDevice* device, TpCopy copy) {
  return copy != TP_COPY_ALWAYS && IsHost(tensor.device) &&
         (device == nullptr || IsHostDevice(device));
}

template <typename Managed>
Managed* Take(PyObject* capsule) {
  void* managed = PyCapsule_GetPointer(capsule, CapsuleName<Managed>::kFresh);
  Require(managed != nullptr &&
          PyCapsule_SetName(capsule, CapsuleName<Managed>::kUsed) == 0);
  return static_cast<Managed*>(managed);
}

Tensor ImportLegacy(DLManagedTensor* managed, TpDevice* device, TpCopy copy) {
  return Exchanging([&] {
    return InvokeForTensor(OnlyWraps(managed->dl_tensor, device, copy),
                           api->from_dlpack_legacy, managed, device, copy);
  });
}

}  // namespace

Tensor Import(DLManagedTensorVersioned* managed, TpDevice* device,
              TpCopy copy) {
  const bool brief = managed->version.major != DLPACK_MAJOR_VERSION ||
                     OnlyWraps(managed->dl_tensor, device, copy);
  return Exchanging([&] {
    return InvokeForTensor(brief, api->from_dlpack, managed, device, copy);
  });
}

Tensor ImportCapsule(PyObject* capsule, TpDevice* device, TpCopy copy,
                     uint32_t legacy_flag) {
  using Versioned = CapsuleName<DLManagedTensorVersioned>;
  using Legacy = CapsuleName<DLManagedTensor>;
  if (!PyCapsule_CheckExact(capsule)) {
    RefuseImport("__dlpack__ returned " + TypeName(capsule) +
                 ", not a capsule");
  }
  const char* text = PyCapsule_GetName(capsule);
  const std::string_view name = text != nullptr ? text : "";
  if (name == Versioned::kFresh) {
    return Import(Take<DLManagedTensorVersioned>(capsule), device, copy);
  }
  if (name == Legacy::kFresh) {
    Tensor tensor = ImportLegacy(Take<DLManagedTensor>(capsule), device, copy);
    if (legacy_flag == 0) return tensor;
    Tensor guarded;
    Check(api->protect_import(tensor.get(), legacy_flag, guarded.out()));
    return guarded;
  }
  if (name == Versioned::kUsed || name == Legacy::kUsed) {
    RefuseImport("the capsule has been consumed already");
  }
  RefuseImport("a capsule named '" + std::string(name) +
               "' holds no DLPack tensor");
}

void RefuseImport(const std::string& reason) {
  Raise(PyExc_BufferError, "from_dlpack: " + reason);
}

}  // namespace tp::python
