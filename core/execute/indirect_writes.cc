// Writing to indirect tensors.

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <mutex>

#include "core/execute/execute.h"
#include "core/execute/indirect.h"
#include "core/execute/mirror.h"
#include "core/execute/transfer.h"
#include "core/execute/window.h"
#include "core/ops/expr.h"
#include "core/ops/merged_axes.h"

namespace tensorplug {
namespace {

// Whether the tensor lies in host memory that another library reads and writes,
// though its own device never changes it.
bool IsSharedOnHost(const Tensor& value) {
  return !value.home().strided() && value.flags == 0 && value.IsExposed() &&
         value.device->dl_device.device_type == kDLCPU &&
         value.device->hooks->export_dlpack != nullptr &&
         tp_num_elements(&value) > 0;
}

// Lets `change` replace or overwrite the tensor that the root refers to. Writes
// to one root take turns, and its readers wait for them.
template <typename Change>
Status Modify(const Context& context, Tensor& root, Change change) {
  TP_RETURN_IF_ERROR(root.BeforeWrite(context));
  TensorRef exposed;  // An import's deleter must run under no lock of ours.
  Indirection& state = root.indirection();
  const std::lock_guard guard(state.lock);
  if (state.value->is_foreign() || state.value->IsExposed()) {
    exposed = state.value;
  }
  const absl::Cleanup count = [&] {
    root.AddVaries(state.value->varies);
    root.CountWrite();
  };
  TP_RETURN_IF_ERROR(change(state.value));
  if (!exposed || !IsSharedOnHost(*exposed)) return OkStatus();
  // The new elements go where the other library sees them, as on the CPU.
  TP_ASSIGN_OR_RETURN(char* shared, HostAddress(context, *exposed));
  TP_RETURN_IF_ERROR(Download(context, *state.value, shared));
  state.value = exposed;
  return OkStatus();
}

// On a strided device the root gets memory of its own, once, and the call then
// writes to that in place.
Status WriteInOwnMemory(const Context& context, Call& call) {
  Tensor& target = call.input(0);
  return Modify(context, target.storage(), [&](TensorRef& value) {
    if (value->flags != 0) {
      TP_ASSIGN_OR_RETURN(value, Duplicate(context, *value));
    }
    const TensorRef view = value->View(target.dims(), target.steps(),
                                       target.offset / ItemSize(target.dtype));
    Call direct(call);
    direct.inputs[0] = view.get();
    return Execute(context, direct);
  });
}

// Writes `value` over a view, in `base`, which has the elements of its owner.
Status WriteOver(const Context& context, TensorRef& base, Tensor& view,
                 TensorRef value) {
  if (!IsKnown(view.dims())) {
    return Overwrite(BindAndExecute, context, BuiltIn<"update">(), base,
                     {{value.get()}});
  }
  if (!IsKnown(value->dims())) {
    // Only the components can check that it fits.
    TP_ASSIGN_OR_RETURN(const TensorRef old,
                        Extract(context, *base, Layout::Of(view)));
    TP_ASSIGN_OR_RETURN(value, Compute<"update">(context, view.home(),
                                                 {old.get(), value.get()}));
  }
  // A whole write could simply replace the base. Not on a sharded device, where
  // the target must keep its own layout.
  const bool replaces = !view.home().shards() && CoversOwner(view) &&
                        value->device == view.device &&
                        value->dtype == view.dtype &&
                        value->varies == base->varies &&
                        std::ranges::equal(value->dims(), view.dims());
  if (!replaces) return Insert(context, base, Layout::Of(view), *value);
  if (value->IsExposed() || (value->flags & TP_TENSOR_READ_ONLY) != 0) {
    TP_ASSIGN_OR_RETURN(value, Duplicate(context, *value));
  } else if (value->flags != 0) {
    value = value->Alias();
    value->flags = 0;  // Its memory is still shared, and so never overwritten.
  }
  base = std::move(value);
  return OkStatus();
}

// For `assign`, whose value is resolved.
Status WriteSlice(const Context& context, const Call& call) {
  Tensor& target = call.input(0);
  if (&target == &target.storage() && !IsKnown(target.dims())) {
    return Modify(context, target, [&](TensorRef& base) {
      return Overwrite(BindAndExecute, context, BuiltIn<"update">(), base,
                       {&call.inputs[1], 1}, call.attrs);
    });
  }
  TP_ASSIGN_OR_RETURN(
      const TensorRef region,
      Compute<"slice">(context, target.home(), {&target},
                       {call.attrs[0], call.attrs[1], call.attrs[2]}));
  return Store(context, *region, TensorRef(&call.input(1)));
}

// For `assign_at`, whose indices and values are resolved.
Status WriteAtIndices(const Context& context, Call& call) {
  Tensor& target = call.input(0);
  const int64_t axis = call.attrs[0].i;
  const int64_t count = call.attrs[1].i;
  const bool known = IsKnown(target.dims());
  const auto put = [&](TensorRef& x) -> Status {
    if (known) {
      TP_RETURN_IF_ERROR(
          Reshape(context, x, MergedShape(target.dims(), axis, count)));
    }
    Call step(BuiltIn<"put">(), call.device, call.inputs, {&call.attrs[0], 1});
    step.inputs[0] = x.get();
    step.donated = 1;
    TP_RETURN_IF_ERROR(BindAndExecute(context, step));
    // If the device reported a bad index later, the whole tensor would be lost.
    TensorRef& result = step.results[0].tensor;
    TP_RETURN_IF_ERROR(UnlessDeclined(
        call.device->Call(&TpHooks::wait, &context, result.get())));
    x = std::move(result);
    return OkStatus();
  };
  if (!known && count > 1) return Decompose(context, call, BindAndExecute);
  if (&target.owner() == &target.storage()) {
    return Modify(context, target.storage(), [&](TensorRef& base) -> Status {
      if (CoversOwner(target)) return put(base);
      const Layout view = Layout::Of(target);
      TP_ASSIGN_OR_RETURN(TensorRef part, Extract(context, *base, view));
      TP_RETURN_IF_ERROR(put(part));
      TP_RETURN_IF_ERROR(Reshape(context, part, target.dims()));
      return Insert(context, base, view, *part);
    });
  }
  TP_ASSIGN_OR_RETURN(TensorRef value, Resolve(context, target));
  TP_RETURN_IF_ERROR(put(value));
  if (known) TP_RETURN_IF_ERROR(Reshape(context, value, target.dims()));
  return Store(context, target, std::move(value));
}

// Whether it is the second half of `x[i] += y`, which writes x[i] over itself.
bool AssignsItself(const Context& context, const Call& call) {
  Tensor& value = call.input(1);
  Tensor& target = call.input(0);
  if (!Is<"assign">(call) || !value.indirect() || !IsKnown(target.dims()) ||
      &value.owner() != &target.owner()) {
    return false;
  }
  const StatusOr<TensorRef> region =
      Compute<"slice">(context, target.home(), {&target},
                       {call.attrs[0], call.attrs[1], call.attrs[2]});
  if (!region.ok() || (*region)->offset != value.offset ||
      !std::ranges::equal((*region)->dims(), value.dims())) {
    return false;
  }
  for (int32_t i = 0; i < value.rank; ++i) {
    if (value.shape[i] > 1 && value.strides[i] != (*region)->strides[i]) {
      return false;
    }
  }
  return true;
}

}  // namespace

Status WriteIndirect(const Context& given, Call& call) {
  Tensor& target = call.input(0);
  const bool unchanged = AssignsItself(given, call);
  for (size_t i = 1; i < call.inputs.size() && !unchanged; ++i) {
    Tensor& input = call.input(i);
    TP_ASSIGN_OR_RETURN(TensorRef value, Resolve(given, input));
    // Its parts may be views of those that are about to be overwritten.
    if (target.home().has_parts() && &input.storage() == &target.storage()) {
      TP_ASSIGN_OR_RETURN(value, Duplicate(given, *value));
    }
    call.inputs[i] = call.converted.emplace_back(std::move(value)).get();
  }
  // To give up halfway could lose the tensor, and a signal's handler that read
  // it would wait for this very call.
  Context context(&given);
  context.RequireFinish();
  const auto write = [&] {
    return target.home().strided() ? WriteInOwnMemory(context, call)
           : Is<"assign">(call)    ? WriteSlice(context, call)
                                   : WriteAtIndices(context, call);
  };
  if (!unchanged) {
    TP_RETURN_IF_ERROR(
        IsMirrored(target) ? WriteMirrored(context, target, write) : write());
  }
  target.SyncVaries();
  return call.SetResult(TensorRef(&target));
}

Status Store(const Context& given, Tensor& region, TensorRef value) {
  Context context(&given);
  context.RequireFinish();
  Tensor* view = &region;
  while (&view->owner() != &view->storage()) {
    Tensor& linked = view->owner();
    TP_ASSIGN_OR_RETURN(TensorRef whole, Resolve(context, linked));
    TP_RETURN_IF_ERROR(WriteOver(context, whole, *view, std::move(value)));
    if (IsKnown(linked.dims())) {
      TP_RETURN_IF_ERROR(Reshape(context, whole, linked.dims()));
    }
    TP_ASSIGN_OR_RETURN(
        value, WriteBack(context, *linked.origin(), *whole, BindAndExecute));
    view = linked.origin()->parent.get();
  }
  return Modify(context, view->owner(), [&](TensorRef& base) {
    return WriteOver(context, base, *view, std::move(value));
  });
}

Status Replace(const Context& context, Tensor& root, TensorRef value) {
  return Modify(context, root, [&](TensorRef& old) {
    old = std::move(value);
    return OkStatus();
  });
}

StatusOr<TensorRef> WriteBack(const Context& context, const ViewOrigin& origin,
                              const Tensor& value, Runner run) {
  const Call none(Op::From(origin.op));
  const Scope s(context, none, run, &value.home());
  const Expr parent = s.Of(origin.parent.get());
  const Expr part = s.Of(&value);
  if (Is<"slice">(origin)) {
    return s
        .Run<"update">({parent, part},
                       {origin.attrs[0], origin.attrs[1], origin.attrs[2]})
        .value();
  }
  if (Is<"select">(origin)) {
    const int64_t index = origin.attrs[1].i;
    const AxisRange range(origin.attrs[0].i, index,
                          index == -1 ? kEnd : index + 1);
    return s
        .Run<"update">(
            {parent, s.Run<"expand_dims">({part}, {origin.attrs[0]})},
            {Ints(range.start), Ints(range.stop), Ints(range.step)})
        .value();
  }
  if (Is<"permute_dims">(origin)) {
    const Dims axes = InverseOf(IntsOf(origin.attrs[0]));
    return s.Run<"permute_dims">({part}, {Ints(axes)}).value();
  }
  // The other views that can be written to keep the elements and their order.
  return (IsKnown(parent.dims()) ? s.Run<"reshape">({part}, {parent.dims()})
                                 : s.Run<"reshape_like">({part, parent}))
      .value();
}

}  // namespace tensorplug
