#include "core/dispatch/dispatch.h"

#include "core/base/profile.h"
#include "core/dispatch/bind.h"
#include "core/dispatch/convert.h"
#include "core/dispatch/fallback.h"
#include "core/dispatch/kernel.h"
#include "core/dispatch/one_op.h"
#include "core/ops/expr.h"
#include "core/record/record.h"

namespace tensorplug {
namespace {

StatusOr<TensorRef> View(const Context& context, Call& call) {
  StatusOr<TensorRef> view = call.op->row.view(call);
  if (!IsDeclined(view.status())) return view;
  TP_ASSIGN_OR_RETURN(const TensorRef dense,
                      Apply<"copy">(context, *call.device, {call.inputs[0]}));
  return dense->View(call.shape);
}

using Way = StatusOr<TensorRef>(const Context&, Call&, Temporaries&);

// Whether `way` gets through a copy of the call without leaving the device.
bool Rehearse(Way way, const Context& context, const Call& call) {
  Context rehearsal(&context);
  rehearsal.rehearsing = true;
  Call copy(*call.op);
  CopyBound(call, copy);
  Temporaries temporaries;
  return way(rehearsal, copy, temporaries).ok();
}

StatusOr<TensorRef> RunInParts(const Context& context, Call& call,
                               Temporaries& temporaries) {
  TP_RETURN_IF_ERROR(ConvertInputs(context, call, temporaries));
  return Decompose(context, call);
}

// Declines if the device has no way to run the op.
StatusOr<TensorRef> RunOnDevice(const Context& context, Call& call,
                                Temporaries& temporaries) {
  Device& device = *call.device;
  const Row& row = call.op->row;
  if (!CanHoldInputs(call)) return Declined();
  if (row.view != nullptr && device.strided()) {
    TP_RETURN_IF_ERROR(ConvertInputs(context, call, temporaries));
    return View(context, call);
  }
  TP_ASSIGN_OR_RETURN(const Kernel kernel, KernelFor(call));
  if (kernel.run != nullptr) {
    TP_RETURN_IF_ERROR(ConvertInputs(context, call, temporaries));
    StatusOr<TensorRef> result = RunKernel(context, kernel, call);
    if (!IsDeclined(result.status())) return result;
  }
  // The CPU compiles only what it has kernels for.
  if (device.compiles() && !device.is_cpu() && !row.writes) {
    StatusOr<TensorRef> result = RunAsProgram(context, call, temporaries);
    if (!IsDeclined(result.status())) return result;
  }
  // The CPU has nowhere to fall back to, so it need not rehearse.
  if (row.decompose == nullptr || !(device.is_cpu() || context.rehearsing ||
                                    Rehearse(RunInParts, context, call))) {
    return Declined();
  }
  const Span span("decomposition", call.op->name, device);
  return RunInParts(context, call, temporaries);
}

// The kernel gets the slice to write to as its input 0, and no bounds.
StatusOr<TensorRef> Write(const Context& context, Call& call) {
  Tensor& target = call.input(0);
  TP_RETURN_IF_ERROR(CheckWritable(target));
  if (!WritesInPlace(call)) {
    call.op = &BuiltIn<"update">();
    StatusOr<TensorRef> updated = Execute(context, call);
    if (!updated.ok()) return Prefixed("as update", updated.status());
    return updated;
  }
  TP_ASSIGN_OR_RETURN(
      const TensorRef region,
      Apply<"slice">(context, *call.device, {&target},
                     {call.attrs[0], call.attrs[1], call.attrs[2]}));
  call.inputs[0] = region.get();
  call.shape = ToDims(region->dims());
  for (TpAttr& bounds : call.attrs) bounds = tp::Attr(Ints());
  if (!context.rehearsing) target.CountWrite();
  const Status status = TryOnDevice(context, call).status();
  if (IsDeclined(status)) {
    return Fail(TP_UNIMPLEMENTED,
                "a strided device must write in place, but this one has no "
                "assign kernel for {}",
                DtypeName(call.dtype));
  }
  TP_RETURN_IF_ERROR(status);
  return TensorRef(&target);
}

}  // namespace

StatusOr<TensorRef> Dispatch(const Context& context, Call& call) {
  TP_RETURN_IF_ERROR(Bind(call));
  if (context.recording != nullptr) [[unlikely]] {
    return Record(context, call);
  }
  for (const TpTensor* input : call.inputs) {
    if (input != nullptr && !context.rehearsing) {
      TP_RETURN_IF_ERROR(CheckNotTraced(*input));
    }
  }
  return Execute(context, call);
}

void CopyBound(const Call& from, Call& to) {
  to.device = from.device;
  to.inputs = from.inputs;
  to.attrs = from.attrs;
  to.operands = from.operands;
  to.dtype = from.dtype;
  to.shape = from.shape;
  to.varies = from.varies;
  to.more = from.more;
}

StatusOr<TensorRef> Decompose(const Context& context, const Call& call) {
  return call.op->row.decompose({context, call, Dispatch}).value();
}

StatusOr<TensorRef> TryOnDevice(const Context& context, Call& call) {
  Temporaries temporaries;
  return RunOnDevice(context, call, temporaries);
}

bool StaysOnDevice(const Context& context, const Call& call) {
  return Rehearse(RunOnDevice, context, call);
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

StatusOr<TensorRef> Execute(const Context& context, Call& call) {
  if (call.op->row.writes) return Write(context, call);
  Temporaries temporaries;
  StatusOr<TensorRef> result = RunOnDevice(context, call, temporaries);
  if (!IsDeclined(result.status())) return result;
  return FallBack(context, call);
}

}  // namespace tensorplug
