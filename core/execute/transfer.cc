#include "core/execute/transfer.h"

#include "core/device/registry.h"
#include "core/execute/activities.h"
#include "core/execute/checked_cast.h"
#include "core/execute/dlpack.h"
#include "core/execute/execute.h"
#include "core/execute/indirect.h"
#include "core/execute/kernel.h"

namespace tensorplug {
namespace {

Status FaultIfDeclined(const Device& device, const char* hook, Status status) {
  if (!IsDeclined(status)) return status;
  return PluginFault(device, hook, "declined, which a required hook may not");
}

// Both must be strided: any other device relies on its tensors never changing.
bool CanShareMemory(const Device& a, const Device& b) {
  return a.strided() && b.strided() && std::string_view(a.kind) == b.kind &&
         a.dl_device.device_type != kDLExtDev &&
         a.dl_device.device_type == b.dl_device.device_type &&
         a.dl_device.device_id == b.dl_device.device_id;
}

StatusOr<TensorRef> CopyFromPeer(const Context& context, const Tensor& tensor,
                                 Device& device) {
  if (device.hooks->copy_from_peer == nullptr) return Declined();
  TensorRef slot = Tensor::Slot(device, tensor.dtype, tensor.dims());
  TP_RETURN_IF_ERROR(MeasureCopy(
      context, {"copy_from_peer", true}, slot.get(), [&](const Context& inner) {
        return device.Call(&TpHooks::copy_from_peer, &inner, &tensor,
                           slot.get());
      }));
  TP_RETURN_IF_ERROR(
      CheckFilled(*slot, tensor.dtype, tensor.dims(), "copy_from_peer"));
  return slot;
}

StatusOr<TensorRef> CopyToHost(const Context& context, const Tensor& tensor,
                               Device& cpu) {
  TP_RETURN_IF_ERROR(CheckOneShape(tensor));
  TP_ASSIGN_OR_RETURN(
      TensorRef copy,
      Compute<"empty">(context, cpu, {}, {tensor.dims(), tensor.dtype}));
  TP_ASSIGN_OR_RETURN(char* host, HostAddress(context, *copy));
  TP_RETURN_IF_ERROR(Download(context, tensor, host));
  return copy;
}

StatusOr<TensorRef> CopyThroughHost(const Context& context, Tensor& tensor,
                                    Device& device) {
  if (device.is_host()) return CopyToHost(context, tensor, device);
  TensorRef staged(&tensor);
  if (!tensor.home().is_host() || !tensor.IsDense()) {
    TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
    TP_ASSIGN_OR_RETURN(staged, CopyToHost(context, tensor, *cpu));
  }
  TP_ASSIGN_OR_RETURN(const char* host, HostAddress(context, *staged));
  return Upload(context, device, tensor.dtype, tensor.dims(), host);
}

// Declines, rather than count a fallback, if the device cannot copy by itself.
StatusOr<TensorRef> CopyWithin(const Context& context, const Tensor& tensor) {
  const TpTensor* input = &tensor;
  const TpAttr dtype = tp::Attr(tensor.dtype);
  Call copy(BuiltIn<"copy">(), nullptr, {&input, 1});
  TP_RETURN_IF_ERROR(copy.Bind());
  if (!HasPlainLayout(tensor)) {
    // Any other route could first need the copy that is asked for here.
    Call cast(BuiltIn<"astype">(), nullptr, {&input, 1}, {&dtype, 1});
    TP_RETURN_IF_ERROR(cast.Bind());
    bool has_kernel = false;
    for (Call* call : {&copy, &cast}) {
      TP_ASSIGN_OR_RETURN(const Kernel kernel, KernelFor(*call));
      has_kernel |= kernel.run != nullptr;
      const Status status = RunKernel(context, kernel, *call);
      if (status.ok()) return std::move(call->results[0].tensor);
      TP_RETURN_IF_ERROR(UnlessDeclined(status));
    }
    if (has_kernel || !tensor.IsDense()) return Declined();
  }
  TP_RETURN_IF_ERROR(RunOnDevice(context, copy));
  return std::move(copy.results[0].tensor);
}

// Resolves an indirect tensor whose elements are going to the host. A view that
// its device would first have to copy out is returned on the CPU instead.
StatusOr<TensorRef> ResolveToMove(const Context& context, Tensor& tensor) {
  return NeedsCopying(tensor) ? OnHost(context, tensor)
                              : Resolve(context, tensor);
}

StatusOr<TensorRef> TransferIndirect(const Context& context, Tensor& tensor,
                                     Device& device, TpCopy copy) {
  // Only a copy within the device, or from it as a peer, avoids the host.
  const bool by_host =
      copy != TP_COPY_NEVER && tensor.device != &device &&
      (device.is_host() || device.hooks->copy_from_peer == nullptr);
  TP_ASSIGN_OR_RETURN(
      const TensorRef value,
      by_host ? ResolveToMove(context, tensor) : Resolve(context, tensor));
  if (value->device != tensor.device) {
    copy = value->CanDonate() ? TP_COPY_IF_NEEDED : TP_COPY_ALWAYS;
  }
  return Transfer(context, *value, device, copy);
}

}  // namespace

StatusOr<TensorRef> Upload(const Context& context, Device& device,
                           DLDataType dtype, Ints shape, const void* host) {
  constexpr const char* kHook = "copy_to_device";
  if (!device.Holds(dtype)) {
    TP_RETURN_IF_ERROR(device.CheckHolds(device.Narrowed(dtype)));
    TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
    TP_ASSIGN_OR_RETURN(const TensorRef wide,
                        Upload(context, *cpu, dtype, shape, host));
    return Transfer(context, *wide, device);
  }
  TensorRef slot = Tensor::Slot(device, dtype, shape);
  if (Contains(shape, 0)) host = nullptr;
  const auto copy = [&](const Context& inner) {
    return device.Call(&TpHooks::copy_to_device, &inner, host, slot.get());
  };
  TP_RETURN_IF_ERROR(FaultIfDeclined(
      device, kHook, MeasureCopy(context, {kHook, true}, slot.get(), copy)));
  TP_RETURN_IF_ERROR(CheckFilled(*slot, dtype, shape, kHook));
  return slot;
}

Status Download(const Context& context, const Tensor& tensor, void* host) {
  if (tensor.indirect()) {
    TP_ASSIGN_OR_RETURN(const TensorRef value,
                        ResolveToMove(context, *Tensor::From(&tensor)));
    return Download(context, *value, host);
  }
  constexpr const char* kHook = "copy_from_device";
  Device& device = tensor.home();
  const auto copy = [&](const Context& inner) {
    return device.Call(&TpHooks::copy_from_device, &inner, &tensor, host);
  };
  return FaultIfDeclined(device, kHook,
                         MeasureCopy(context, {kHook, false}, &tensor, copy));
}

StatusOr<TensorRef> Transfer(const Context& context, Tensor& tensor,
                             Device& device, TpCopy copy) {
  if (tensor.is_scalar()) {
    return PlaceScalar(context, tensor, device, device.Narrowed(tensor.dtype));
  }
  const bool same = tensor.device == &device;
  if (same && copy != TP_COPY_ALWAYS) return TensorRef(&tensor);
  if (!device.Holds(tensor.dtype)) {
    if (copy == TP_COPY_NEVER) return device.CheckHolds(tensor.dtype);
    TP_ASSIGN_OR_RETURN(const TensorRef narrow,
                        NarrowFor(context, tensor, device));
    return Transfer(context, *narrow, device);
  }
  if (tensor.indirect()) return TransferIndirect(context, tensor, device, copy);
  if (copy != TP_COPY_ALWAYS && CanShareMemory(tensor.home(), device)) {
    StatusOr<TensorRef> shared = Share(context, tensor, device);
    if (!IsDeclined(shared.status())) return shared;
  }
  if (copy == TP_COPY_NEVER) {
    return Invalid("{} cannot share the memory of {}, and a copy is forbidden",
                   device.name, tensor.device->name);
  }
  StatusOr<TensorRef> direct = same ? CopyWithin(context, tensor)
                                    : CopyFromPeer(context, tensor, device);
  // Where tensors never change, a copy may be the same memory.
  if (direct.ok() ? !(*direct)->IsExposed() : !IsDeclined(direct.status())) {
    return direct;
  }
  return CopyThroughHost(context, tensor, device);
}

StatusOr<TensorRef> Duplicate(const Context& context, Tensor& tensor) {
  TP_ASSIGN_OR_RETURN(TensorRef copy,
                      Transfer(context, tensor, tensor.home(), TP_COPY_ALWAYS));
  if (copy->CanDonate()) return copy;
  return CopyThroughHost(context, tensor, tensor.home());
}

Status ConvertElement(const Context& context, DLDataType from, const void* in,
                      DLDataType to, void* out) {
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  TP_ASSIGN_OR_RETURN(const TensorRef x, Upload(context, *cpu, from, {}, in));
  TP_ASSIGN_OR_RETURN(const TensorRef converted,
                      Compute<"astype">(context, *cpu, {x.get()}, {to}));
  return Download(context, *converted, out);
}

StatusOr<Element> ToElement(const Context& context, const Tensor& scalar,
                            DLDataType dtype) {
  TP_ASSIGN_OR_RETURN(Element element, ConvertScalar(scalar, dtype));
  if (element.dtype == dtype) return element;
  TP_RETURN_IF_ERROR(ConvertElement(context,
                                    std::exchange(element.dtype, dtype),
                                    element.bytes, dtype, element.bytes));
  return element;
}

StatusOr<TensorRef> PlaceScalar(const Context& context, const Tensor& scalar,
                                Device& device, DLDataType dtype) {
  TP_ASSIGN_OR_RETURN(const Element element, ToElement(context, scalar, dtype));
  return Upload(context, device, dtype, {}, element.bytes);
}

StatusOr<char*> HostAddress(const Context& context, const Tensor& tensor) {
  DLTensor memory{};
  TP_RETURN_IF_ERROR(
      FaultIfDeclined(tensor.home(), "export_dlpack",
                      tensor.home().Call(&TpHooks::export_dlpack, &context,
                                         &tensor, intptr_t{0}, &memory)));
  return static_cast<char*>(memory.data) + memory.byte_offset;
}

Status CheckOneShape(const Tensor& tensor) {
  if (IsKnown(tensor.dims())) return OkStatus();
  return Fail(TP_FAILED_PRECONDITION,
              "the components differ, with shape {}; use unpack or unshard",
              ShapeText(tensor.dims()));
}

}  // namespace tensorplug
