#include "core/execute/composite.h"

#include <algorithm>

#include "core/device/mesh.h"
#include "core/device/registry.h"
#include "core/execute/checked_cast.h"
#include "core/execute/execute.h"
#include "core/execute/transfer.h"
#include "core/ops/movement.h"

namespace tensorplug {
namespace {

Status InComponent(const Device& device, size_t i, const Status& status) {
  if (status.ok()) return status;
  return Prefixed(fmt::format("component {} ({})", device.first_component + i,
                              device.component(i).name),
                  status);
}

// Makes one tensor of the parts. Each is on its component already, and nothing
// else can write to it.
StatusOr<TensorRef> Join(const Context& context, Device& device,
                         const Tensors& parts) {
  const std::vector<const TpTensor*> raw = Borrow(parts);
  TP_ASSIGN_OR_RETURN(const Type type, PackedType(device, raw));
  TensorRef slot = type.Slot();
  const Status status =
      device.Call(&TpHooks::pack, &context, raw.data(), slot.get());
  if (!status.ok()) return IsDeclined(status) ? NotComposite() : status;
  TP_RETURN_IF_ERROR(CheckFilled(*slot, type.dtype, type.shape, "pack"));
  return slot;
}

// Splits `tensor` along `axis` over the components of `device`. The tensor is
// on a strided device, so slicing it costs nothing.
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
    TP_ASSIGN_OR_RETURN(
        const TensorRef slice,
        Compute<"slice">(context, tensor.home(), {&tensor},
                         {Ints(start), Ints(stop), Ints(step)}));
    auto part = Scatter(context, *slice, device.component(i), axis);
    TP_RETURN_IF_ERROR(InComponent(device, i, part.status()));
    parts.push_back(*std::move(part));
  }
  return Join(context, device, parts);
}

// `source` is the call's input, in a dtype that the device holds.
StatusOr<TensorRef> ShardByHook(const Context& context, const Call& call,
                                const Tensor& source) {
  TensorRef slot = call.results[0].Slot();
  const TpAttr& level = call.attrs[1];
  TP_RETURN_IF_ERROR(call.device->Call(
      &TpHooks::shard, &context, &source, call.attrs[0].i,
      level.kind == TP_NONE ? kAllLevels : level.i, slot.get()));
  TP_RETURN_IF_ERROR(CheckFilled(*slot, call.dtype(), call.shape(), "shard"));
  return slot;
}

// Appends the tensor's parts on plain devices, from all levels of the mesh.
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

// Joins the leaves along `axis`, on the device of the first. If `concat` would
// fall back there, the leaves are moved straight to the host and joined there.
StatusOr<TensorRef> Concatenate(const Context& context, const Tensors& leaves,
                                int64_t axis) {
  Device& target = leaves.front()->home();
  Tensors inputs;
  for (const TensorRef& leaf : leaves) {
    inputs.push_back(Tensor::Slot(target, leaf->dtype, leaf->dims()));
  }
  const TpAttr attrs[] = {tp::Attr(axis)};
  Call call(BuiltIn<"concat">(), &target, Borrow(inputs), attrs);
  TP_RETURN_IF_ERROR(call.Bind());
  if (!StaysOnDevice(context, call)) {
    TP_ASSIGN_OR_RETURN(call.device, HostDevice());
    call.results[0].device = call.device;
  }
  for (size_t i = 0; i < leaves.size(); ++i) {
    TP_ASSIGN_OR_RETURN(inputs[i], Transfer(context, *leaves[i], *call.device));
    call.inputs[i] = inputs[i].get();
  }
  TP_RETURN_IF_ERROR(Execute(context, call));
  return Transfer(context, *call.results[0].tensor, target);
}

}  // namespace

StatusOr<TensorRef> Pack(const Context& context, Device& device, Args parts) {
  Tensors copies;
  for (size_t i = 0; i < parts.size(); ++i) {
    // A composite tensor must never change, so each part is copied, unless it
    // is composite itself.
    Device& component = device.component(i);
    TP_ASSIGN_OR_RETURN(const TensorRef part,
                        NarrowFor(context, *Tensor::From(parts[i]), device));
    auto copy =
        Transfer(context, *part, component,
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
  if (!status.ok()) return IsDeclined(status) ? NotComposite() : status;
  for (size_t i = 0; i < parts.size(); ++i) {
    TensorRef& part = parts[i];
    if (!part || part->device != device.components[i] ||
        part->dtype != tensor.dtype || part->rank != tensor.rank) {
      return PluginFault(device, "unpack",
                         "gave a part of the wrong device, dtype or rank");
    }
    part = part->Alias(TP_TENSOR_COPY_ON_WRITE);
    // Only the hook knows whether the pieces of a whole tensor differ.
    if (device.shards()) continue;
    part->varies = tensor.varies >> 1 & LevelBits(part->home());
  }
  return parts;
}

StatusOr<TensorRef> Shard(const Context& context, const Call& call) {
  Device& device = *call.device;
  TP_ASSIGN_OR_RETURN(TensorRef source,
                      NarrowFor(context, call.input(0), device));
  if (device.shards()) return ShardByHook(context, call, *source);
  if (!source->home().strided()) {
    TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
    TP_ASSIGN_OR_RETURN(source, Transfer(context, *source, *cpu));
  }
  return Scatter(context, *source, device, call.attrs[0].i);
}

StatusOr<TensorRef> Unshard(const Context& context, Tensor& tensor,
                            int64_t axis) {
  Tensors leaves;
  if (tensor.home().spans_processes()) {
    TP_ASSIGN_OR_RETURN(
        const TensorRef gathered,
        Compute<"all_gather">(context, tensor.home(), {&tensor}, {axis}));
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
