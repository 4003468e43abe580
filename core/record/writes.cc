// Mutable tensors and their writes under recorders, which know only pure ops.
//
// A write to a view becomes an `update` of it, and then of each parent in turn;
// each tensor takes the id of its new value. Other views of those parents catch
// up in Refresh, when they are next used. A tape is only told of those ops: the
// write itself is made in place, and costs what it would without the tape.

#include <memory>
#include <vector>

#include "core/execute/execute.h"
#include "core/execute/indirect.h"
#include "core/ops/merged_axes.h"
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

}  // namespace

void RememberView(const Call& call) {
  if (call.op->def.view == nullptr || !call.input(0).has_views()) return;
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

  const auto is_known = [](const TpTensor* x) { return IsKnown(ShapeOf(*x)); };
  const bool in_place = WritesInPlace(call);
  // A derivative may need elements to make zeros of an unknown shape.
  const Runner run = in_place && std::ranges::all_of(lineage, is_known)
                         ? DispatchToRecorders
                         : Dispatch;
  Tensors values(1);
  const Scope s(context, call, run);
  const Expr changed = Is<"assign">(call)
                           ? s.Run<"update">({s.input(0), s.input(1)},
                                             {s.attr(0), s.attr(1), s.attr(2)})
                           : PutAt(s);
  TP_ASSIGN_OR_RETURN(values[0], changed.value());
  if (!in_place) return call.SetResult(std::move(values[0]));
  for (size_t i = 0; i + 1 < lineage.size(); ++i) {
    const ViewOrigin& origin = *Tensor::From(lineage[i])->origin();
    TP_ASSIGN_OR_RETURN(TensorRef whole,
                        WriteBack(context, origin, *values[i], run));
    values.push_back(std::move(whole));
  }

  const Context plain(&context);
  if (tracer == nullptr) {
    TP_RETURN_IF_ERROR(Execute(plain, call));
  } else {
    TP_RETURN_IF_ERROR(target.BeforeWrite(plain, /*traced=*/true));
    target.CountWrite();
  }
  for (size_t i = 0; i < lineage.size(); ++i) {
    Tensor& written = *Tensor::From(lineage[i]);
    if (tracer != nullptr) written.flags |= TP_TENSOR_TRACED;
    written.TakeIdOf(*values[i]);
    written.AddVaries(values[i]->varies);
    recorders.NotifyWrite(written);
    if (ViewOrigin* origin = written.origin()) {
      origin->parent_id = values[i + 1]->id();
    }
  }
  return call.SetResult(TensorRef(&target));
}

StatusOr<TensorRef> MakeMutable(const Context& context, Tensor& tensor) {
  tensor.SyncVaries();
  // A write would only give the view new memory, and so be lost.
  if (tensor.broadcast == Tensor::Broadcast::kViewOfIt) {
    tensor.flags |= TP_TENSOR_READ_ONLY;
  }
  const bool copy_on_write = (tensor.flags & TP_TENSOR_COPY_ON_WRITE) != 0;
  if (tensor.is_scalar() || tensor.broadcast != Tensor::Broadcast::kNone ||
      (tensor.has_views() && !copy_on_write)) {
    return TensorRef(&tensor);
  }
  TensorRef value(&tensor);
  // The function owns a copy of a variable's value, and may write to that.
  if (copy_on_write && tensor.traced() && context.recording != nullptr) {
    TP_ASSIGN_OR_RETURN(value,
                        Apply<"copy">(context, tensor.home(), {&tensor}));
    if (value->has_views()) return value;
  }
  TensorRef root = MakeIndirect(*value);
  if (context.recording != nullptr) root->TakePlaceOf(*value);
  return root;
}

}  // namespace tensorplug
