#include "core/dispatch/dispatch.h"

#include "core/base/profile.h"
#include "core/device/registry.h"
#include "core/dispatch/bind.h"
#include "core/dispatch/fallback.h"
#include "core/dispatch/kernel.h"
#include "core/movement/transfer.h"
#include "core/ops/expr.h"

namespace tensorplug {
namespace {

// Owns the inputs that were made for a call.
using Temporaries = absl::InlinedVector<TensorRef, 4>;

void Replace(Call& call, size_t i, TensorRef input, Temporaries& temporaries) {
  call.inputs[i] = input.get();
  if (i < 64) call.donated |= uint64_t{1} << i;
  temporaries.push_back(std::move(input));
}

DLDataType WantedDtype(const Call& call, size_t i) {
  switch (call.op->input_param(i).kind) {
    case TP_MASK:
      return kBool;
    case TP_INDICES:
      return kInt64;
    default:
      return call.operands;
  }
}

StatusOr<TensorRef> Convert(const Context& context, Tensor& input,
                            Device& device, DLDataType dtype) {
  if (context.rehearsing && input.device != &device) {
    return Tensor::Slot(device, dtype, {});
  }
  if (input.is_scalar()) return PlaceScalar(context, input, device, dtype);
  TensorRef converted(&input);
  if (input.dtype != dtype) {
    TP_ASSIGN_OR_RETURN(
        converted, Apply<"astype">(context, input.home(), {&input}, {dtype}));
  }
  return Transfer(context, *converted, device);
}

// Gives every input the device and the dtype that a kernel expects.
Status ConvertInputs(const Context& context, Call& call,
                     Temporaries& temporaries) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TpTensor* input = call.inputs[i];
    const DLDataType dtype = WantedDtype(call, i);
    if (input == nullptr ||
        (input->device == call.device && input->dtype == dtype)) [[likely]] {
      continue;
    }
    TP_ASSIGN_OR_RETURN(TensorRef converted,
                        Convert(context, call.input(i), *call.device, dtype));
    Replace(call, i, std::move(converted), temporaries);
  }
  return OkStatus();
}

bool CanHoldInputs(const Call& call) {
  for (size_t i = 0; call.device->dtypes != nullptr && i < call.inputs.size();
       ++i) {
    if (call.inputs[i] != nullptr &&
        !call.device->Holds(WantedDtype(call, i))) {
      return false;
    }
  }
  return true;
}

StatusOr<TensorRef> View(const Context& context, Call& call) {
  StatusOr<TensorRef> view = call.op->row.view(call);
  if (!IsDeclined(view.status())) return view;
  TP_ASSIGN_OR_RETURN(const TensorRef dense,
                      Apply<"copy">(context, *call.device, {call.inputs[0]}));
  return dense->View(call.shape);
}

// Whether the decomposition, conversions included, stays on the device.
bool Rehearse(const Context& context, const Call& call) {
  Context rehearsal(&context);
  rehearsal.rehearsing = true;
  Call copy(*call.op);
  copy.device = call.device;
  copy.inputs = call.inputs;
  copy.attrs = call.attrs;
  copy.operands = call.operands;
  copy.dtype = call.dtype;
  copy.shape = call.shape;
  Temporaries temporaries;
  return ConvertInputs(rehearsal, copy, temporaries).ok() &&
         call.op->row.decompose({rehearsal, copy, Dispatch}).value().ok();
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
  if (const Kernel kernel = KernelFor(call); kernel.run != nullptr) {
    TP_RETURN_IF_ERROR(ConvertInputs(context, call, temporaries));
    StatusOr<TensorRef> result = RunKernel(context, kernel, call);
    if (!IsDeclined(result.status())) return result;
  }
  // The CPU has nowhere to fall back to, so it need not rehearse.
  if (row.decompose == nullptr ||
      !(device.is_cpu() || context.rehearsing || Rehearse(context, call))) {
    return Declined();
  }
  TP_RETURN_IF_ERROR(ConvertInputs(context, call, temporaries));
  const Span span("decomposition", call.op->name, device);
  return row.decompose({context, call, Dispatch}).value();
}

// The kernel gets the slice to write to as its input 0, and no bounds.
StatusOr<TensorRef> Write(const Context& context, Call& call) {
  Tensor& target = call.input(0);
  if ((target.flags & TP_TENSOR_READ_ONLY) != 0) {
    return Invalid("the tensor is read-only; write to a copy instead");
  }
  if (target.is_scalar() || !call.device->strided() ||
      (target.flags & TP_TENSOR_COPY_ON_WRITE) != 0) {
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
  Temporaries temporaries;
  const Status status = RunOnDevice(context, call, temporaries).status();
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
  return Execute(context, call);
}

StatusOr<TensorRef> Execute(const Context& context, Call& call) {
  if (call.op->row.writes) return Write(context, call);
  Temporaries temporaries;
  StatusOr<TensorRef> result = RunOnDevice(context, call, temporaries);
  if (!IsDeclined(result.status())) return result;
  return FallBack(context, call);
}

}  // namespace tensorplug
