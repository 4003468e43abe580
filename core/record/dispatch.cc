#include "core/record/dispatch.h"

#include <algorithm>

#include "core/execute/execute.h"
#include "core/execute/transfer.h"
#include "core/ops/movement.h"
#include "core/record/recorders.h"

namespace tensorplug {
namespace {

// Executes a copy of the call, since the tapes must see the call unchanged.
Status ExecuteForTapes(const Context& context, Call& call, bool tracked) {
  Call copy(call);
  if (!tracked) copy.donated = call.donated;
  TP_RETURN_IF_ERROR(Execute(Context(&context), copy));
  for (size_t i = 0; i < call.results.size(); ++i) {
    TensorRef& result = call.results[i].tensor =
        std::move(copy.results[i].tensor);
    // A decomposition may give back an input, but a result needs its own id.
    if (!result->HasOneReference()) result = result->Alias();
  }
  return OkStatus();
}

// Whether recorders are to see the parts of the op: if a tape needs a
// derivative that it lacks, or if a write through its result must be followed
// back.
bool SeenInParts(const Call& call, bool tracked) {
  const OpDef& def = call.op->def;
  if (!call.op->decomposes() || def.derivative.exists()) return false;
  if (def.view != nullptr && call.input(0).has_views()) return true;
  return tracked &&
         std::ranges::any_of(call.results, IsDifferentiable, &Type::dtype);
}

Status Record(const Context& context, Call& call, bool runs = true) {
  const Recorders recorders(context);
  TP_RETURN_IF_ERROR(recorders.PrepareInputs(call.inputs));
  Tracer* tracer = recorders.tracer();
  const OriginScope origin(tracer, *call.op);
  if (call.op->def.writes) return DispatchWrite(context, recorders, call);

  const bool tracked = recorders.Track(call.inputs);
  const bool in_parts = SeenInParts(call, tracked);
  if ((tracer != nullptr || tracked || in_parts) && !call.op->def.internal &&
      CanHoldInputs(call)) {
    TP_RETURN_IF_ERROR(ConvertInputs(context, call, RecordConvert));
    Status status = in_parts ? Decompose(context, call, Dispatch) : Declined();
    if (!IsDeclined(status)) return status;
  }
  if (tracer != nullptr) {
    TP_RETURN_IF_ERROR(tracer->AddCall(context, call));
  } else if (runs) {
    TP_RETURN_IF_ERROR(ExecuteForTapes(context, call, tracked));
  } else {
    for (Result& result : call.results) result.tensor = result.Slot();
  }
  RememberView(call);
  return tracked ? recorders.Notify(call) : OkStatus();
}

}  // namespace

Status Dispatch(const Context& context, Call& call) {
  if (context.recording == nullptr) [[likely]] {
    return BindAndExecute(context, call);
  }
  TP_RETURN_IF_ERROR(call.Bind());
  if (call.rewrite != nullptr) return Rewrite(context, call, Dispatch);
  return Record(context, call);
}

Status DispatchToRecorders(const Context& context, Call& call) {
  TP_RETURN_IF_ERROR(call.Bind());
  return Record(context, call, /*runs=*/false);
}

StatusOr<TensorRef> RecordConvert(const Context& context, Tensor& input,
                                  Device& device, DLDataType dtype) {
  if (input.is_scalar()) {
    TP_ASSIGN_OR_RETURN(const Element element,
                        ToElement(Context(&context), input, dtype));
    return RecordElement(context, device, element);
  }
  if (device.Narrowed(input.dtype) == dtype) {
    return RecordTransfer(context, input, device);
  }
  TP_ASSIGN_OR_RETURN(
      const TensorRef cast,
      Apply<"astype">(context, input.home(), {&input}, {dtype}));
  return RecordTransfer(context, *cast, device);
}

StatusOr<TensorRef> RecordTransfer(const Context& context, Tensor& tensor,
                                   Device& device, TpCopy copy) {
  if (tensor.is_scalar()) {
    return RecordConvert(context, tensor, device,
                         device.Narrowed(tensor.dtype));
  }
  if (tensor.device == &device && copy != TP_COPY_ALWAYS) {
    return TensorRef(&tensor);
  }
  return Apply<"transfer">(context, device, {&tensor}, {CopyAttr(copy)});
}

StatusOr<TensorRef> RecordElement(const Context& context, Device& device,
                                  const Element& element) {
  if (Tracer* tracer = Recorders(context).tracer()) {
    TP_RETURN_IF_ERROR(device.CheckHolds(element.dtype));
    return tracer->AddLiteral(device, element);
  }
  return Upload(Context(&context), device, element.dtype, {}, element.bytes);
}

}  // namespace tensorplug
