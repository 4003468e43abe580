#include "core/movement/composite.h"

#include <limits>

#include "core/device/registry.h"
#include "core/dispatch/dispatch.h"
#include "core/movement/transfer.h"

namespace tensorplug {
namespace {

Status NotComposite() { return Invalid("the device is not composite"); }

Status InComponent(const Device& device, size_t i, const Status& status) {
  if (status.ok()) return status;
  return Prefixed(fmt::format("component {} ({})", i, device.component(i).name),
                  status);
}

// Joins parts that are on their components and that nobody else can write to.
StatusOr<TensorRef> Join(const Context& context, Device& device,
                         const std::vector<TensorRef>& parts) {
  const Tensor& first = *parts.front();
  TP_RETURN_IF_ERROR(device.CheckHolds(first.dtype));
  Dims shape = ToDims(first.dims());
  std::vector<const TpTensor*> raw;
  for (const TensorRef& part : parts) {
    raw.push_back(part.get());
    for (int32_t axis = 0; axis < first.rank; ++axis) {
      if (part->shape[axis] != shape[axis]) shape[axis] = TP_UNKNOWN_DIM;
    }
  }
  TensorRef slot = Tensor::Slot(device, first.dtype, shape);
  slot->varies = 1;
  for (const TensorRef& part : parts) slot->varies |= part->varies << 1;
  const Status status =
      device.Call(&TpHooks::pack, &context, raw.data(), slot.get());
  if (IsDeclined(status)) return NotComposite();
  TP_RETURN_IF_ERROR(status);
  TP_RETURN_IF_ERROR(CheckFilled(*slot, first.dtype, shape, "pack"));
  return slot;
}

Status CheckParts(std::span<const TpTensor* const> parts) {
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
  const auto count = static_cast<int64_t>(device.num_components);
  const int64_t length = tensor.shape[axis];
  Dims start(axis + 1, 0);
  Dims stop(axis + 1, std::numeric_limits<int64_t>::max());
  const Dims step(axis + 1, 1);
  std::vector<TensorRef> parts;
  for (int64_t i = 0; i < count; ++i) {
    stop[axis] = start[axis] + length / count + (i < length % count ? 1 : 0);
    TP_ASSIGN_OR_RETURN(const TensorRef slice,
                        Apply<"slice">(context, tensor.home(), {&tensor},
                                       {Ints(start), Ints(stop), Ints(step)}));
    auto part = Scatter(context, *slice, device.component(i), axis);
    TP_RETURN_IF_ERROR(InComponent(device, i, part.status()));
    parts.push_back(*std::move(part));
    start[axis] = stop[axis];
  }
  return Join(context, device, parts);
}

Status CollectLeaves(const Context& context, Tensor& tensor,
                     std::vector<TensorRef>& leaves) {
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

}  // namespace

StatusOr<TensorRef> Pack(const Context& context, Device& device,
                         std::span<const TpTensor* const> parts) {
  if (!device.composite()) return NotComposite();
  if (parts.size() != device.num_components) {
    return Invalid("needs {} parts, one for each component, but got {}",
                   device.num_components, parts.size());
  }
  TP_RETURN_IF_ERROR(CheckParts(parts));
  std::vector<TensorRef> copies;
  for (size_t i = 0; i < parts.size(); ++i) {
    auto copy = Transfer(context, *Tensor::From(parts[i]), device.component(i),
                         TP_COPY_ALWAYS);
    TP_RETURN_IF_ERROR(InComponent(device, i, copy.status()));
    copies.push_back(*std::move(copy));
  }
  return Join(context, device, copies);
}

StatusOr<std::vector<TensorRef>> Unpack(const Context& context,
                                        const Tensor& tensor) {
  Device& device = tensor.home();
  std::vector<TpTensor*> raw(device.num_components);
  std::vector<TensorRef> parts(raw.size());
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
    part = part->View(part->dims(), part->steps());
    part->flags |= TP_TENSOR_COPY_ON_WRITE;
  }
  return parts;
}

StatusOr<TensorRef> Shard(const Context& context, Tensor& tensor,
                          Device& device, int64_t axis) {
  TP_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, tensor.rank));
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
  std::vector<TensorRef> leaves;
  TP_RETURN_IF_ERROR(CollectLeaves(context, tensor, leaves));

  // A device with no concat kernel is spared the trips of a fallback.
  Device& target = leaves.front()->home();
  Call call(BuiltIn<"concat">());
  call.device = &target;
  if (target.FindKernel(*call.op, call.op->index, tensor.dtype, tensor.dtype)
          .run == nullptr) {
    TP_ASSIGN_OR_RETURN(call.device, HostDevice());
  }
  for (TensorRef& leaf : leaves) {
    TP_ASSIGN_OR_RETURN(leaf, Transfer(context, *leaf, *call.device));
    call.inputs.push_back(leaf.get());
  }
  call.attrs = {tp::Attr(axis)};
  TP_ASSIGN_OR_RETURN(const TensorRef joined, Dispatch(context, call));
  return Transfer(context, *joined, target);
}

}  // namespace tensorplug
