#include "core/movement/composite.h"

#include <algorithm>

#include "core/device/mesh.h"
#include "core/device/registry.h"
#include "core/dispatch/bind.h"
#include "core/dispatch/dispatch.h"
#include "core/movement/transfer.h"

namespace tensorplug {
namespace {

Status NotComposite() { return Invalid("the device is not composite"); }

bool SpansProcesses(const Device& device) {
  return device.total_components != device.num_components;
}

Status InComponent(const Device& device, size_t i, const Status& status) {
  if (status.ok()) return status;
  return Prefixed(fmt::format("component {} ({})", device.first_component + i,
                              device.component(i).name),
                  status);
}

uint32_t PartVaries(const Tensor& tensor, const Device& component) {
  return tensor.varies >> 1 & LevelBits(component);
}

// Joins parts that are on their components and that nobody else can write to.
StatusOr<TensorRef> Join(const Context& context, Device& device,
                         const Tensors& parts) {
  const std::vector<const TpTensor*> raw = Borrow(parts);
  TP_ASSIGN_OR_RETURN(const Type type, PackedType(device, raw));
  TensorRef slot = Tensor::Slot(device, type.dtype, type.shape);
  slot->varies = type.varies;
  const Status status =
      device.Call(&TpHooks::pack, &context, raw.data(), slot.get());
  if (IsDeclined(status)) return NotComposite();
  TP_RETURN_IF_ERROR(status);
  TP_RETURN_IF_ERROR(CheckFilled(*slot, type.dtype, type.shape, "pack"));
  return slot;
}

Status CheckParts(Args parts) {
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] == nullptr) return Invalid("part {} is missing", i);
    if (parts[i]->dtype != parts[0]->dtype) {
      return Fail(TP_UNIMPLEMENTED, "parts 0 and {} differ in dtype: {} and {}",
                  i, DtypeName(parts[0]->dtype), DtypeName(parts[i]->dtype));
    }
    if (parts[i]->rank != parts[0]->rank) {
      return Invalid("parts 0 and {} differ in rank: shapes {} and {}", i,
                     ShapeText(ShapeOf(*parts[0])),
                     ShapeText(ShapeOf(*parts[i])));
    }
  }
  return OkStatus();
}

// `tensor` is on a strided device, so that slicing it costs nothing.
StatusOr<TensorRef> Scatter(const Context& context, Tensor& tensor,
                            Device& device, int64_t axis) {
  if (!device.composite()) {
    return Transfer(context, tensor, device, TP_COPY_ALWAYS);
  }
  const auto count = static_cast<int64_t>(device.total_components);
  const int64_t length = tensor.shape[axis];
  const auto bound = [&](size_t local) {
    const auto i = static_cast<int64_t>(device.first_component + local);
    return i * (length / count) + std::min(i, length % count);
  };
  Tensors parts;
  for (size_t i = 0; i < device.num_components; ++i) {
    const auto [start, stop, step] = AxisRange(axis, bound(i), bound(i + 1));
    TP_ASSIGN_OR_RETURN(const TensorRef slice,
                        Apply<"slice">(context, tensor.home(), {&tensor},
                                       {Ints(start), Ints(stop), Ints(step)}));
    auto part = Scatter(context, *slice, device.component(i), axis);
    TP_RETURN_IF_ERROR(InComponent(device, i, part.status()));
    parts.push_back(*std::move(part));
  }
  return Join(context, device, parts);
}

Status CollectLeaves(const Context& context, Tensor& tensor, Tensors& leaves) {
  if (!tensor.home().composite()) {
    leaves.emplace_back(&tensor);
    return OkStatus();
  }
  TP_ASSIGN_OR_RETURN(const auto parts, Unpack(context, tensor));
  for (const TensorRef& part : parts) {
    TP_RETURN_IF_ERROR(CollectLeaves(context, *part, leaves));
  }
  return OkStatus();
}

// The result is on the device of the first leaf. If that would fall back, the
// leaves go straight to the host instead.
StatusOr<TensorRef> Concatenate(const Context& context, const Tensors& leaves,
                                int64_t axis) {
  Device& target = leaves.front()->home();
  Tensors inputs;
  for (const TensorRef& leaf : leaves) {
    inputs.push_back(Tensor::Slot(target, leaf->dtype, leaf->dims()));
  }
  Call call(BuiltIn<"concat">());
  for (const TensorRef& input : inputs) call.inputs.push_back(input.get());
  call.attrs = {tp::Attr(axis)};
  TP_RETURN_IF_ERROR(Bind(call));
  if (!StaysOnDevice(context, call)) {
    TP_ASSIGN_OR_RETURN(call.device, HostDevice());
  }
  for (size_t i = 0; i < leaves.size(); ++i) {
    TP_ASSIGN_OR_RETURN(inputs[i], Transfer(context, *leaves[i], *call.device));
    call.inputs[i] = inputs[i].get();
  }
  TP_ASSIGN_OR_RETURN(const TensorRef joined, Execute(context, call));
  return Transfer(context, *joined, target);
}

}  // namespace

StatusOr<Type> PackedType(Device& device, Args parts) {
  if (!device.composite()) return NotComposite();
  if (parts.size() != device.num_components) {
    return Invalid("needs {} part{}, one for each component{}, but got {}",
                   device.num_components, device.num_components == 1 ? "" : "s",
                   SpansProcesses(device) ? " in this process" : "",
                   parts.size());
  }
  TP_RETURN_IF_ERROR(CheckParts(parts));
  TP_RETURN_IF_ERROR(device.CheckHolds(parts[0]->dtype));
  Type type = {Ref<Device>(&device), parts[0]->dtype,
               ToDims(ShapeOf(*parts[0])), 1};
  for (const TpTensor* part : parts) {
    type.varies |= part->varies << 1;
    for (int32_t axis = 0; axis < part->rank; ++axis) {
      // Only the pack hook can ask the other processes.
      if (part->shape[axis] != type.shape[axis] || SpansProcesses(device)) {
        type.shape[axis] = TP_UNKNOWN_DIM;
      }
    }
  }
  return type;
}

StatusOr<std::vector<Type>> UnpackedTypes(const Tensor& tensor) {
  const Device& device = tensor.home();
  if (!device.composite()) return NotComposite();
  std::vector<Type> types;
  for (size_t i = 0; i < device.num_components; ++i) {
    Device& component = device.component(i);
    types.push_back({Ref<Device>(&component), tensor.dtype,
                     ToDims(tensor.dims()), PartVaries(tensor, component)});
  }
  return types;
}

StatusOr<Type> ShardedType(const Tensor& tensor, Device& device, int64_t axis) {
  TP_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, tensor.rank));
  TP_RETURN_IF_ERROR(device.CheckHolds(tensor.dtype));
  if (tensor.varies != 0) {
    return Fail(TP_FAILED_PRECONDITION,
                "the tensor is not replicated, so it has no one value; use "
                "unpack or unshard");
  }
  Type type = {Ref<Device>(&device), tensor.dtype, ToDims(tensor.dims()),
               LevelBits(device)};
  type.shape[axis] = PartLength(device, kAllLevels, type.shape[axis]);
  return type;
}

StatusOr<Type> UnshardedType(const Tensor& tensor, int64_t axis) {
  TP_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, tensor.rank));
  Device* leaf = &tensor.home();
  while (leaf->composite()) leaf = &leaf->component(0);
  Type type = {Ref<Device>(leaf), tensor.dtype, ToDims(tensor.dims())};
  TP_RETURN_IF_ERROR(
      Multiply(type.shape[axis], CountMembers(tensor.home(), kAllLevels)));
  TP_RETURN_IF_ERROR(CheckSize(type.shape, type.dtype));
  return type;
}

StatusOr<TensorRef> Pack(const Context& context, Device& device, Args parts) {
  TP_RETURN_IF_ERROR(PackedType(device, parts).status());
  Tensors copies;
  for (size_t i = 0; i < parts.size(); ++i) {
    // Nothing can write to the tensor of a composite device.
    Device& component = device.component(i);
    auto copy =
        Transfer(context, *Tensor::From(parts[i]), component,
                 component.composite() ? TP_COPY_IF_NEEDED : TP_COPY_ALWAYS);
    TP_RETURN_IF_ERROR(InComponent(device, i, copy.status()));
    copies.push_back(*std::move(copy));
  }
  return Join(context, device, copies);
}

StatusOr<Tensors> Unpack(const Context& context, const Tensor& tensor) {
  Device& device = tensor.home();
  std::vector<TpTensor*> raw(device.num_components);
  Tensors parts(raw.size());
  const Status status =
      device.Call(&TpHooks::unpack, &context, &tensor, raw.data());
  for (size_t i = 0; i < raw.size(); ++i) {
    parts[i] = TensorRef::Adopt(Tensor::From(raw[i]));
  }
  if (IsDeclined(status)) return NotComposite();
  TP_RETURN_IF_ERROR(status);
  for (size_t i = 0; i < parts.size(); ++i) {
    TensorRef& part = parts[i];
    if (!part || part->device != device.components[i] ||
        part->dtype != tensor.dtype || part->rank != tensor.rank) {
      return Blame(device, "unpack",
                   "gave a part of the wrong device, dtype or rank");
    }
    part = part->Alias(TP_TENSOR_COPY_ON_WRITE);
    part->varies = PartVaries(tensor, part->home());
  }
  return parts;
}

StatusOr<TensorRef> Shard(const Context& context, Tensor& tensor,
                          Device& device, int64_t axis) {
  TP_RETURN_IF_ERROR(ShardedType(tensor, device, axis).status());
  if (axis < 0) axis += tensor.rank;
  if (!device.composite()) return Transfer(context, tensor, device);
  TensorRef source(&tensor);
  if (!tensor.home().strided()) {
    TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
    TP_ASSIGN_OR_RETURN(source, Transfer(context, tensor, *cpu));
  }
  return Scatter(context, *source, device, axis);
}

StatusOr<TensorRef> Unshard(const Context& context, Tensor& tensor,
                            int64_t axis) {
  TP_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, tensor.rank));
  if (!tensor.home().composite()) return TensorRef(&tensor);
  Tensors leaves;
  if (SpansProcesses(tensor.home())) {
    TP_ASSIGN_OR_RETURN(
        const TensorRef gathered,
        Apply<"all_gather">(context, tensor.home(), {&tensor}, {axis}));
    TP_RETURN_IF_ERROR(CollectLeaves(context, *gathered, leaves));
    return Transfer(context, *leaves[0], leaves[0]->home(), TP_COPY_ALWAYS);
  }
  // The leaves are read directly, so this is where the device can time out.
  TP_RETURN_IF_ERROR(
      UnlessDeclined(tensor.home().Call(&TpHooks::wait, &context, &tensor)));
  TP_RETURN_IF_ERROR(CollectLeaves(context, tensor, leaves));
  return Concatenate(context, leaves, axis);
}

}  // namespace tensorplug
