#include "core/execute/execute.h"

#include <absl/cleanup/cleanup.h>

#include "core/execute/indirect.h"
#include "core/ops/expr.h"

namespace tensorplug {
namespace {

// For `assign`. Its kernel gets the slice to write to as input 0, and no
// bounds.
Status AssignInPlace(const Context& context, Call& call) {
  // The two ops have the same first input and attributes.
  const OpDef& slice = BuiltIn<"slice">().def;
  TP_RETURN_IF_ERROR(slice.shape(call));
  TP_ASSIGN_OR_RETURN(const TensorRef region, slice.view(call));
  call.inputs[0] = region.get();
  for (TpAttr& bounds : call.attrs) bounds = tp::Attr(Ints());
  Status status = RunOnDevice(context, call);
  if (!IsDeclined(status)) return status;
  return Fail(TP_UNIMPLEMENTED,
              "a strided device must write in place, but this one has no "
              "assign kernel for {}",
              DtypeName(call.dtype()));
}

Status Write(const Context& context, Call& call) {
  Tensor& target = call.input(0);
  TP_RETURN_IF_ERROR(CheckWritable(target));
  const bool in_place = WritesInPlace(call);
  if (in_place && target.indirect()) return WriteIndirect(context, call);
  // A plugin built for 1.0 knows one op that writes, and may accept any.
  if (!Is<"assign">(call) && !(in_place && call.device->is_host())) {
    return Decompose(context, call, BindAndExecute);
  }
  if (!in_place) {
    call.op = &BuiltIn<"update">();
    return Prefixed("as update", Execute(context, call));
  }
  TP_RETURN_IF_ERROR(ResolveInputs(context, call));
  if (context.dry_run == nullptr) {
    TP_RETURN_IF_ERROR(target.BeforeWrite(context));
  }
  const absl::Cleanup count = [&] {
    if (context.dry_run == nullptr) target.CountWrite();
  };
  TP_RETURN_IF_ERROR(Is<"assign">(call) ? AssignInPlace(context, call)
                                        : RunOnDevice(context, call));
  return call.SetResult(TensorRef(&target));
}

}  // namespace

Status Execute(const Context& context, Call& call) {
  if (call.op->def.writes) return Write(context, call);
  for (const TpTensor* input : call.inputs) {
    if (input != nullptr && (input->flags & TP_TENSOR_INDIRECT) != 0) {
      return ExecuteIndirect(context, call);
    }
  }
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
  return Invalid("the tensor is {}; write to a copy instead",
                 target.broadcast == Tensor::Broadcast::kViewOfIt
                     ? "a view of a broadcast, and so read-only"
                     : "read-only");
}

bool WritesInPlace(const Call& assign) {
  const Tensor& target = assign.input(0);
  return target.has_views() && (target.flags & TP_TENSOR_COPY_ON_WRITE) == 0;
}

}  // namespace tensorplug
