#include "core/execute/execute.h"

namespace tensorplug {
namespace {

// For `assign`. Its kernel gets the slice to write to as input 0, and no
// bounds.
Status Write(const Context& context, Call& call) {
  Tensor& target = call.input(0);
  TP_RETURN_IF_ERROR(CheckWritable(target));
  if (!WritesInPlace(call)) {
    call.op = &BuiltIn<"update">();
    return Prefixed("as update", Execute(context, call));
  }
  TP_ASSIGN_OR_RETURN(
      const TensorRef region,
      Compute<"slice">(context, *call.device, {&target},
                       {call.attrs[0], call.attrs[1], call.attrs[2]}));
  call.inputs[0] = region.get();
  call.shape() = ToDims(region->dims());
  for (TpAttr& bounds : call.attrs) bounds = tp::Attr(Ints());
  if (context.dry_run == nullptr) target.CountWrite();
  Status status = RunOnDevice(context, call);
  if (IsDeclined(status)) {
    return Fail(TP_UNIMPLEMENTED,
                "a strided device must write in place, but this one has no "
                "assign kernel for {}",
                DtypeName(call.dtype()));
  }
  call.results[0].tensor = TensorRef(&target);
  return status;
}

}  // namespace

Status Execute(const Context& context, Call& call) {
  if (call.op->def.writes) return Write(context, call);
  if (call.op->def.internal) return ExecuteInternal(context, call);
  Status status = RunOnDevice(context, call);
  if (IsDeclined(status)) return FallBack(context, call);
  return status;
}

Status BindAndExecute(const Context& context, Call& call) {
  TP_RETURN_IF_ERROR(call.Bind());
  if (call.rewrite != nullptr) return Rewrite(context, call, BindAndExecute);
  for (const TpTensor* input : call.inputs) {
    if (input != nullptr && context.dry_run == nullptr) {
      TP_RETURN_IF_ERROR(CheckNotTraced(*input));
    }
  }
  return Execute(context, call);
}

Status CheckWritable(const Tensor& target) {
  if ((target.flags & TP_TENSOR_READ_ONLY) == 0) return OkStatus();
  return Invalid("the tensor is read-only; write to a copy instead");
}

bool WritesInPlace(const Call& assign) {
  const Tensor& target = assign.input(0);
  return !target.is_scalar() && assign.device->strided() &&
         (target.flags & TP_TENSOR_COPY_ON_WRITE) == 0;
}

}  // namespace tensorplug
