#include "core/record/writes.h"

#include <memory>
#include <vector>

#include "core/dispatch/dispatch.h"
#include "core/program/trace.h"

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
  if (origin.op == &BuiltIn<"slice">()) {
    return Apply<"update">(context, device, {&parent, &value},
                           {origin.attrs[0], origin.attrs[1], origin.attrs[2]});
  }
  if (origin.op == &BuiltIn<"permute_dims">()) {
    const Dims axes = InverseOf(IntsOf(origin.attrs[0]));
    return Apply<"permute_dims">(context, device, {&value}, {Ints(axes)});
  }
  // The other views that can be written to keep the elements and their order.
  return Apply<"reshape">(context, device, {&value}, {parent.dims()});
}

}  // namespace

bool IsBasicView(const Op& op) {
  return IsAnyOf<"slice", "permute_dims", "reshape", "expand_dims", "squeeze",
                 "broadcast_to">(op);
}

void RememberView(const Call& call, Tensor& result) {
  if (call.op->row.view == nullptr || !call.device->strided()) return;
  Tensor& parent = call.input(0);
  if (&result.storage() != &parent.storage()) return;
  result.SetOrigin(std::make_unique<ViewOrigin>(
      ViewOrigin{TensorRef(&parent), call.op, Attrs(call.attrs), parent.id(),
                 result.version()}));
}

Status Refresh(const Context& context, Tensor& tensor) {
  if (context.recording == nullptr) return OkStatus();
  absl::InlinedVector<Tensor*, 4> behind;
  for (Tensor* view = &tensor;
       view->origin() != nullptr && view->origin()->version != view->version();
       view = view->origin()->parent.get()) {
    behind.push_back(view);
  }
  for (; !behind.empty(); behind.pop_back()) {
    Tensor& view = *behind.back();
    ViewOrigin& origin = *view.origin();
    if (origin.parent_id != origin.parent->id()) {
      Call call(Op::From(origin.op));
      call.inputs = {origin.parent.get()};
      call.attrs.assign(origin.attrs.get().begin(), origin.attrs.get().end());
      TP_ASSIGN_OR_RETURN(const TensorRef again, Dispatch(context, call));
      view.Become(*again);
      origin.parent_id = origin.parent->id();
    }
    origin.version = view.version();
  }
  return OkStatus();
}

StatusOr<TensorRef> RecordWrite(const Context& context,
                                const Recorders& recorders, Call& call) {
  Tensor& target = call.input(0);
  TP_RETURN_IF_ERROR(CheckWritable(target));
  const std::vector<const TpTensor*> lineage = Lineage(target);
  Trace* trace = recorders.trace();
  if (trace == nullptr && !recorders.Track(lineage) &&
      !recorders.Track(call.inputs)) {
    return Execute(Context(&context), call);
  }
  if (trace != nullptr && !target.is_scalar() &&
      (target.flags & TP_TENSOR_COPY_ON_WRITE) == 0) {
    TP_RETURN_IF_ERROR(trace->CheckOwns(*Tensor::From(lineage.back())));
  }

  const Trace::Blaming blaming(trace, *call.op);
  Tensors values(1);
  TP_ASSIGN_OR_RETURN(
      values[0],
      Apply<"update">(context, *call.device, {&target, call.inputs[1]},
                      {call.attrs[0], call.attrs[1], call.attrs[2]}));
  if (!WritesInPlace(call)) return std::move(values[0]);
  for (size_t i = 0; i + 1 < lineage.size(); ++i) {
    TP_ASSIGN_OR_RETURN(
        TensorRef whole,
        WriteBack(context, *Tensor::From(lineage[i])->origin(), *values[i]));
    values.push_back(std::move(whole));
  }
  if (trace == nullptr) {
    TP_RETURN_IF_ERROR(Execute(Context(&context), call).status());
  } else {
    target.CountWrite();
  }
  for (size_t i = 0; i < lineage.size(); ++i) {
    Tensor& written = *Tensor::From(lineage[i]);
    if (trace != nullptr) written.flags |= TP_TENSOR_TRACED;
    written.Become(*values[i]);
    recorders.TellWrite(written);
    if (ViewOrigin* origin = written.origin()) {
      origin->parent_id = values[i + 1]->id();
    }
  }
  return TensorRef(&target);
}

}  // namespace tensorplug
