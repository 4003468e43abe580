// In-place writes under recorders, which understand only pure ops.
//
// A write to a view becomes an `update` of it, and then of each parent in turn;
// each tensor takes the id of its new value. Other views of those parents catch
// up in Refresh, when they are next used.

#include <memory>
#include <vector>

#include "core/execute/execute.h"
#include "core/record/dispatch.h"
#include "core/record/recorders.h"

namespace tensorplug {
namespace {

// The tensor, its parent, and so on.
std::vector<const TpTensor*> Lineage(Tensor& tensor) {
  std::vector<const TpTensor*> lineage = {&tensor};
  for (ViewOrigin* origin = tensor.origin(); origin != nullptr;
       origin = origin->parent->origin()) {
    lineage.push_back(origin->parent.get());
  }
  return lineage;
}

// The parent's value, once the view of it has `value`.
StatusOr<TensorRef> WriteBack(const Context& context, const ViewOrigin& origin,
                              const Tensor& value) {
  const Tensor& parent = *origin.parent;
  Device& device = parent.home();
  if (Is<"slice">(origin)) {
    return Apply<"update">(context, device, {&parent, &value},
                           {origin.attrs[0], origin.attrs[1], origin.attrs[2]});
  }
  if (Is<"permute_dims">(origin)) {
    const Dims axes = InverseOf(IntsOf(origin.attrs[0]));
    return Apply<"permute_dims">(context, device, {&value}, {Ints(axes)});
  }
  // The other views that can be written to keep the elements and their order.
  return Apply<"reshape">(context, device, {&value}, {parent.dims()});
}

}  // namespace

void RememberView(const Call& call) {
  if (call.op->def.view == nullptr || !call.device->strided()) return;
  Tensor& parent = call.input(0);
  Tensor& result = *call.results[0].tensor;
  if (&result.storage() != &parent.storage()) return;
  result.SetOrigin(std::make_unique<ViewOrigin>(
      ViewOrigin{TensorRef(&parent), call.op, Attrs(call.attrs), parent.id(),
                 result.version()}));
}

Status Refresh(const Context& context, Tensor& tensor) {
  // A tracer reads a view that it did not make from memory, which is current.
  if (context.recording == nullptr || tensor.origin() == nullptr ||
      (!tensor.traced() && Recorders(context).tracer() != nullptr)) {
    return OkStatus();
  }
  absl::InlinedVector<Tensor*, 4> stale;
  for (Tensor* view = &tensor;
       view->origin() != nullptr && view->origin()->version != view->version();
       view = view->origin()->parent.get()) {
    stale.push_back(view);
  }
  for (; !stale.empty(); stale.pop_back()) {
    Tensor& view = *stale.back();
    ViewOrigin& origin = *view.origin();
    if (origin.parent_id != origin.parent->id()) {
      Call again(Op::From(origin.op), nullptr, {}, origin.attrs.get());
      again.inputs = {origin.parent.get()};
      TP_RETURN_IF_ERROR(Dispatch(context, again));
      view.TakeIdOf(*again.results[0].tensor);
      origin.parent_id = origin.parent->id();
    }
    origin.version = view.version();
  }
  return OkStatus();
}

Status DispatchWrite(const Context& context, const Recorders& recorders,
                     Call& call) {
  Tensor& target = call.input(0);
  TP_RETURN_IF_ERROR(CheckWritable(target));
  const std::vector<const TpTensor*> lineage = Lineage(target);
  Tracer* tracer = recorders.tracer();
  if (tracer == nullptr && !recorders.Track(lineage) &&
      !recorders.Track(call.inputs)) {
    return Execute(Context(&context), call);
  }
  if (tracer != nullptr && !target.is_scalar() &&
      (target.flags & TP_TENSOR_COPY_ON_WRITE) == 0) {
    TP_RETURN_IF_ERROR(tracer->CheckOwns(*Tensor::From(lineage.back())));
  }

  Tensors values(1);
  TP_ASSIGN_OR_RETURN(
      values[0],
      Apply<"update">(context, *call.device, {&target, call.inputs[1]},
                      {call.attrs[0], call.attrs[1], call.attrs[2]}));
  if (!WritesInPlace(call)) return call.SetResult(std::move(values[0]));
  for (size_t i = 0; i + 1 < lineage.size(); ++i) {
    TP_ASSIGN_OR_RETURN(
        TensorRef whole,
        WriteBack(context, *Tensor::From(lineage[i])->origin(), *values[i]));
    values.push_back(std::move(whole));
  }
  if (tracer == nullptr) {
    TP_RETURN_IF_ERROR(Execute(Context(&context), call));
  } else {
    target.CountWrite();
  }
  for (size_t i = 0; i < lineage.size(); ++i) {
    Tensor& written = *Tensor::From(lineage[i]);
    if (tracer != nullptr) written.flags |= TP_TENSOR_TRACED;
    written.TakeIdOf(*values[i]);
    recorders.NotifyWrite(written);
    if (ViewOrigin* origin = written.origin()) {
      origin->parent_id = values[i + 1]->id();
    }
  }
  return call.SetResult(TensorRef(&target));
}

}  // namespace tensorplug
