#include "core/execute/dlpack.h"

#include <algorithm>
#include <memory>

#include "core/device/registry.h"
#include "core/execute/indirect.h"
#include "core/execute/strided_import.h"
#include "core/execute/transfer.h"
#include "interop/dlpack/check.h"

namespace tensorplug {
namespace {

using dlpack::Managed;

bool operator==(DLDevice a, DLDevice b) {
  return a.device_type == b.device_type && a.device_id == b.device_id;
}

std::string Text(DLDevice where) {
  return fmt::format("DLPack device ({}, {})",
                     static_cast<int>(where.device_type), where.device_id);
}

bool CanAddress(const Device& device, DLDevice where) {
  return device.dl_device == where ||
         (device.dl_device.device_type == kDLCPU && dlpack::IsHost(where));
}

// A tensor of ours in another library's hands.
struct Exported : DLManagedTensorVersioned {
  static void Delete(DLManagedTensorVersioned* self) {
    auto* exported = static_cast<Exported*>(self);
    if (exported->counted) exported->tensor->CountExport(false);
    delete exported;
  }

  // Whether it still describes `tensor`: its holder is free to change it.
  bool IsIntact() const {
    const auto rank = static_cast<size_t>(dl_tensor.ndim);
    return dl_tensor.data == data && dl_tensor.byte_offset == byte_offset &&
           dl_tensor.device == tensor->device->dl_device &&
           dl_tensor.dtype == tensor->dtype &&
           ((flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) ==
               (tensor->flags != 0) &&
           std::ranges::equal(Ints(dl_tensor.shape, rank), tensor->dims()) &&
           dl_tensor.strides != nullptr &&
           std::ranges::equal(Ints(dl_tensor.strides, rank), tensor->steps());
  }

  TensorRef tensor;
  absl::InlinedVector<int64_t, 8> layout;  // Shape and strides.
  void* data;
  uint64_t byte_offset;
  bool counted = false;  // Among the writable exports of its memory.
};

// The tensor behind an export of ours, or null. Importing that tensor itself
// keeps round trips from making a chain of wrappers, and is the only way to
// know which plugin kDLExtDev memory belongs to.
Tensor* OwnTensor(const DLManagedTensorVersioned& managed) {
  if (managed.deleter != Exported::Delete) return nullptr;
  const auto& exported = static_cast<const Exported&>(managed);
  const bool belongs = exported.tensor->home().is_host() ||
                       !dlpack::IsHost(managed.dl_tensor.device);
  return belongs && exported.IsIntact() ? exported.tensor.get() : nullptr;
}

// A device's reference to imported memory. The importer keeps a reference of
// its own, so that it can still copy the memory if the device declines.
struct Lease : DLManagedTensorVersioned, DeferredTask {
  static Managed Of(std::shared_ptr<DLManagedTensorVersioned> original) {
    auto* lease = new Lease{*original, {}, std::move(original)};
    lease->run = [](DeferredTask* self) { delete static_cast<Lease*>(self); };
    lease->deleter = [](DLManagedTensorVersioned* self) {
      RunUnlocked(static_cast<Lease*>(self));
    };
    return Managed(lease);
  }

  std::shared_ptr<DLManagedTensorVersioned> original;
  int64_t length = 0;  // The shape, if it is a vector that spans the original.
};

// Hands checked memory to the device's hook. Declines if the device does.
StatusOr<TensorRef> Adopt(const Context& context, Managed managed,
                          Device& device) {
  const DLTensor& source = managed->dl_tensor;
  const DLDataType dtype = source.dtype;
  // The hook may free the struct.
  const Dims shape(source.shape, source.shape + source.ndim);
  if (device.hooks->import_dlpack == nullptr || !device.Holds(dtype)) {
    return Declined();
  }
  TensorRef slot = Tensor::Slot(device, dtype, shape);
  if (!dlpack::IsDense(source)) {
    if (!device.strided()) return Declined();
    // The stride of an axis of length 1 may be anything, so it is not taken.
    Dims strides = ToDims(slot->steps());
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] != 1) strides[i] = source.strides[i];
    }
    slot->SetStrides(strides);
  }
  if ((managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    slot->flags = TP_TENSOR_READ_ONLY;
  }
  slot->MarkForeign();
  TP_RETURN_IF_ERROR(device.CheckUsable());
  TP_RETURN_IF_ERROR(device.Call(&TpHooks::import_dlpack, &context,
                                 managed.release(), slot.get()));
  TP_RETURN_IF_ERROR(CheckFilled(*slot, dtype, shape, "import_dlpack"));
  return slot;
}

// Adopts the memory on `device` if that works, and otherwise on the device that
// the memory belongs to. If adopting it makes a copy, `copy` is set to
// TP_COPY_IF_NEEDED, so that the caller does not make a second one.
StatusOr<TensorRef> AdoptSomewhere(const Context& context, Managed managed,
                                   Device* device, TpCopy& copy) {
  const DLDevice where = managed->dl_tensor.device;
  Device* home = device;
  Ref<Device> found;
  if (device == nullptr || !CanAddress(*device, where)) {
    if (dlpack::IsHost(where)) {
      TP_ASSIGN_OR_RETURN(home, HostDevice());
    } else {
      TP_ASSIGN_OR_RETURN(found, DeviceFor(where));
      home = found.get();
    }
  }
  if (home->is_host() && managed->deleter != nullptr) {
    return Adopt(context, std::move(managed), *home);
  }
  const std::shared_ptr<DLManagedTensorVersioned> shared = std::move(managed);
  StatusOr<TensorRef> tensor = Adopt(context, Lease::Of(shared), *home);
  if (!IsDeclined(tensor.status())) return tensor;
  if (copy != TP_COPY_NEVER && StridedImport::IsPossible(shared->dl_tensor)) {
    Managed lease = Lease::Of(shared);
    const StridedImport view(lease->dl_tensor,
                             static_cast<Lease&>(*lease).length);
    tensor = Adopt(context, std::move(lease), *home);
    if (tensor.ok()) tensor = view.Extract(context, **tensor);
    if (tensor.ok()) copy = TP_COPY_IF_NEEDED;
    if (!IsDeclined(tensor.status())) return tensor;
  }
  if (!dlpack::IsHost(where)) {
    return Invalid("{} cannot import memory of this dtype and layout{}",
                   home->name, copy == TP_COPY_NEVER ? " without a copy" : "");
  }
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  return Adopt(context, Lease::Of(shared), *cpu);
}

// Exports the tensor without a copy. Declines if its device does.
StatusOr<Managed> ExportInPlace(const Context& context, Tensor& tensor,
                                intptr_t stream) {
  if (!IsKnown(tensor.dims())) return Declined();
  auto exported = std::make_unique_for_overwrite<Exported>();
  exported->tensor = TensorRef(&tensor);
  auto& layout = exported->layout;
  for (const int64_t dim : tensor.dims()) layout.push_back(dim);
  for (const int64_t stride : tensor.steps()) layout.push_back(stride);
  exported->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  exported->manager_ctx = exported.get();
  exported->deleter = Exported::Delete;
  exported->flags = tensor.flags != 0 ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  exported->dl_tensor = {.device = tensor.device->dl_device,
                         .ndim = tensor.rank,
                         .dtype = tensor.dtype,
                         .shape = layout.data(),
                         .strides = layout.data() + tensor.rank};
  TP_RETURN_IF_ERROR(tensor.home().Call(&TpHooks::export_dlpack, &context,
                                        &tensor, stream, &exported->dl_tensor));
  // A reader of host memory has no stream, so the work must be done by now.
  if (tensor.device->hooks->wait != nullptr && stream != -1 &&
      dlpack::IsHost(tensor.device->dl_device)) {
    TP_RETURN_IF_ERROR(
        UnlessDeclined(tensor.home().Call(&TpHooks::wait, &context, &tensor)));
  }
  if (Contains(tensor.dims(), 0)) {
    exported->dl_tensor.data = nullptr;
    exported->dl_tensor.byte_offset = 0;
  }
  exported->data = exported->dl_tensor.data;
  exported->byte_offset = exported->dl_tensor.byte_offset;
  return Managed(exported.release());
}

// As ExportInPlace, for a library that may write to the memory.
StatusOr<Managed> ExportWritable(const Context& context, Tensor& tensor,
                                 intptr_t stream) {
  if (tensor.device->hooks->export_dlpack == nullptr) return Declined();
  TP_ASSIGN_OR_RETURN(const TensorRef value, ResolveToShare(context, tensor));
  TP_ASSIGN_OR_RETURN(Managed managed, ExportInPlace(context, *value, stream));
  if (value->flags == 0) {
    TP_RETURN_IF_ERROR(value->BeforeWrite(context));
    value->CountExport(true);
    static_cast<Exported&>(*managed).counted = true;
  }
  return managed;
}

Status NoDlpackForm(const Device& device) {
  return Invalid("its memory has no DLPack form; {}ask for a copy on the CPU",
                 device.composite() ? "unpack the tensor, or " : "");
}

}  // namespace

StatusOr<Ref<Device>> DeviceFor(DLDevice where) {
  if (dlpack::IsHost(where)) {
    TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
    return Ref<Device>(cpu);
  }
  if (where.device_type == kDLExtDev) {
    return Invalid("{} could be any plugin's; name the device", Text(where));
  }
  for (Ref<Device>& device : OpenDevices()) {
    if (device->dl_device == where && device->hooks->import_dlpack != nullptr) {
      return std::move(device);
    }
  }
  return Invalid("no open device has the memory of {}", Text(where));
}

StatusOr<TensorRef> Import(const Context& context, Managed managed,
                           Device* device, TpCopy copy) {
  if (const auto problem = dlpack::FindProblem(*managed)) {
    return Invalid("{}", *problem);
  }
  TP_RETURN_IF_ERROR(CheckDtype(managed->dl_tensor.dtype));
  const uint64_t flags = managed->flags & (DLPACK_FLAG_BITMASK_IS_COPIED |
                                           DLPACK_FLAG_BITMASK_READ_ONLY);
  if (copy == TP_COPY_ALWAYS && flags == DLPACK_FLAG_BITMASK_IS_COPIED) {
    copy = TP_COPY_IF_NEEDED;
  }
  TensorRef tensor;
  if (Tensor* own = OwnTensor(*managed)) {
    tensor = TensorRef(own);
  } else {
    // An export of ours that its holder changed is still that plugin's memory.
    Device* home = managed->deleter == Exported::Delete &&
                           managed->dl_tensor.device.device_type == kDLExtDev
                       ? &static_cast<Exported&>(*managed).tensor->home()
                       : device;
    TP_ASSIGN_OR_RETURN(
        tensor, AdoptSomewhere(context, std::move(managed), home, copy));
  }
  if (device == nullptr) device = &tensor->home();
  if (device == tensor->device && copy != TP_COPY_ALWAYS) return tensor;
  return Transfer(context, *tensor, *device, copy);
}

StatusOr<Managed> Export(const Context& context, Tensor& tensor,
                         const TpExport& how, bool legacy) {
  Device& home = tensor.home();
  const bool given = how.device.device_type != DLDeviceType{};
  const DLDevice where = given ? how.device : home.dl_device;
  const bool stays = where == home.dl_device;
  const bool loses_flag = legacy && !IsSharedWritable(tensor);
  if (stays && !loses_flag && how.copy != TP_COPY_ALWAYS) {
    StatusOr<Managed> shared = ExportWritable(context, tensor, how.stream);
    if (!IsDeclined(shared.status())) return shared;
    if (where.device_type != kDLCPU) return NoDlpackForm(home);
  }
  if (how.copy == TP_COPY_NEVER) {
    if (home.composite()) return NoDlpackForm(home);
    return Invalid("{}, and a copy is forbidden",
                   stays && loses_flag
                       ? "the legacy struct cannot say that it is read-only"
                       : "it cannot be shared on " + Text(where));
  }

  Ref<Device> target(&home);
  if (where.device_type == kDLCPU ? !home.is_host() || !stays : !stays) {
    TP_ASSIGN_OR_RETURN(target, DeviceFor(where));
    if (!(target->dl_device == where)) {
      return Invalid("no device allocates on {}", Text(where));
    }
  }
  TP_ASSIGN_OR_RETURN(const TensorRef copy,
                      target.get() == &home
                          ? Duplicate(context, tensor)
                          : Transfer(context, tensor, *target, TP_COPY_ALWAYS));
  StatusOr<Managed> copied = ExportInPlace(context, *copy, how.stream);
  if (IsDeclined(copied.status())) return NoDlpackForm(*target);
  if (copied.ok()) (*copied)->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return copied;
}

StatusOr<TensorRef> Share(const Context& context, Tensor& tensor,
                          Device& device) {
  // Sharing the original keeps moves back and forth from making a chain.
  TensorRef original = tensor.Original();
  if (original->device == &device) return original;
  TP_ASSIGN_OR_RETURN(Managed managed,
                      ExportInPlace(context, *original, device.stream));
  TP_ASSIGN_OR_RETURN(TensorRef shared,
                      Adopt(context, std::move(managed), device));
  shared->flags = tensor.flags;
  shared->SetOriginal(*original);
  return shared;
}

}  // namespace tensorplug
