// The C functions for DLPack.

#include <type_traits>

#include "core/abi/noted.h"
#include "core/base/growable.h"
#include "core/execute/dlpack.h"
#include "core/execute/transfer.h"
#include "core/record/recorders.h"

namespace tensorplug {
namespace {

Status DeviceOpenDlpack(DLDevice where, TpDevice** device) {
  TP_REQUIRE(device);
  return Deliver("from_dlpack", nullptr, DeviceFor(where), device);
}

Status FromDlpack(const TpContext* given, DLManagedTensorVersioned* managed,
                  TpDevice* device, TpCopy copy, TpTensor** result) {
  TP_REQUIRE(managed);
  dlpack::Managed owner(managed);
  TP_REQUIRE(result);
  TP_RETURN_IF_ERROR(CheckEnum("TpCopy", copy, TP_COPY_NEVER));
  const auto import = [&]() -> StatusOr<TensorRef> {
    Context context(given, kRecorded);
    Tracer* tracer = TakeTracer(context);
    TP_ASSIGN_OR_RETURN(TensorRef tensor, Import(context, std::move(owner),
                                                 Device::From(device), copy));
    if (tracer == nullptr || copy == TP_COPY_NEVER) return tensor;
    // The array's owner may refill it before the program runs, so it is copied.
    if (tensor->is_foreign()) {
      TP_ASSIGN_OR_RETURN(tensor, Duplicate(context, *tensor));
    }
    if (tensor->CanDonate()) tracer->AddOwn(*tensor);
    return tensor;
  };
  return Deliver("from_dlpack", device, import(), result);
}

Status FromDlpackLegacy(const TpContext* given, DLManagedTensor* managed,
                        TpDevice* device, TpCopy copy, TpTensor** result) {
  TP_REQUIRE(managed);
  return FromDlpack(given, FromLegacy(dlpack::Legacy(managed)).release(),
                    device, copy, result);
}

Status ProtectImport(const TpTensor* tensor, uint32_t flag, TpTensor** result) {
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(Tensor * source, OnDevice(tensor));
  if (flag != TP_TENSOR_READ_ONLY && flag != TP_TENSOR_COPY_ON_WRITE) {
    return Invalid(
        "protect_import: flag {:#x} is neither read-only nor copy-on-write",
        flag);
  }
  return HandOver(
      source->is_foreign() ? source->Alias(flag) : TensorRef(source), result);
}

template <typename Struct>
Status ToDlpack(const TpContext* given, const TpTensor* tensor,
                const TpExport* how, Struct** result) {
  constexpr bool kLegacy = std::is_same_v<Struct, DLManagedTensor>;
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(Tensor * source, OnDevice(tensor));
  TP_RETURN_IF_ERROR(Prefixed("to_dlpack", CheckNotTraced(*source)));
  const TpExport options = KnownFields(how);
  TP_RETURN_IF_ERROR(CheckEnum("TpCopy", options.copy, TP_COPY_NEVER));
  auto managed = Export(Context(given), *source, options, kLegacy);
  TP_RETURN_IF_ERROR(About("to_dlpack", source->device, managed.status()));
  if constexpr (kLegacy) {
    *result = ToLegacy(*std::move(managed)).release();
  } else {
    *result = managed->release();
  }
  return OkStatus();
}

}  // namespace

void AddDlpackFunctions(TpRuntime& table) {
  table.device_open_dlpack = Guarded<DeviceOpenDlpack>;
  table.from_dlpack = Noted<FromDlpack, TpDevice*>;
  table.from_dlpack_legacy = Noted<FromDlpackLegacy, TpDevice*>;
  table.protect_import = Guarded<ProtectImport>;
  // No device is told of a refused export, since consumers try one way after
  // another.
  table.to_dlpack = Guarded<ToDlpack<DLManagedTensorVersioned>>;
  table.to_dlpack_legacy = Guarded<ToDlpack<DLManagedTensor>>;
}

}  // namespace tensorplug
