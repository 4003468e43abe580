// The C functions with which a wrapper follows the routes of its component.

#include "core/abi/guard.h"
#include "core/base/growable.h"
#include "core/execute/convert.h"
#include "core/execute/executable.h"
#include "core/execute/execute.h"
#include "core/execute/kernel.h"

namespace tensorplug {
namespace {

bool NeedsNoKernel(const Device& device, const Op& op) {
  return (op.def.view != nullptr && device.strided()) ||
         (device.flat() && (op.traits & TP_TRAIT_RESHAPES) != 0);
}

// Declines if there is no kernel, or if that does.
Status RunWithKernel(const Context& context, Call& call) {
  if (NeedsNoKernel(*call.device, *call.op)) return RunOnDevice(context, call);
  TP_ASSIGN_OR_RETURN(const Kernel kernel, KernelFor(call));
  if (kernel.run == nullptr || !CanHoldInputs(call)) return Declined();
  TP_RETURN_IF_ERROR(ConvertInputs(context, call));
  return RunKernel(context, kernel, call);
}

Status DeviceHasKernel(TpDevice* device, const TpOp* op, DLDataType operands,
                       DLDataType result, bool* has) {
  TP_REQUIRE(device);
  TP_REQUIRE(op);
  TP_REQUIRE(has);
  TP_RETURN_IF_ERROR(CheckDtype(operands));
  TP_RETURN_IF_ERROR(CheckDtype(result));
  Device& home = *Device::From(device);
  const Op& row = Op::From(op);
  *has = NeedsNoKernel(home, row);
  if (*has) return OkStatus();
  TP_ASSIGN_OR_RETURN(*has, home.HasKernel(row, operands, result));
  return OkStatus();
}

Status CheckWhole(const TpCall& call) {
  TP_REQUIRE(call.op);
  if (call.num_inputs > 0) TP_REQUIRE(call.inputs);
  if (call.num_attrs > 0) TP_REQUIRE(call.attrs);
  TP_REQUIRE(call.results);
  if ((call.op->flags & TP_OP_PURE) == 0) {
    return Invalid("{} is not pure", call.op->name);
  }
  if (call.num_results == call.op->num_results) return OkStatus();
  return Invalid("{} does not have {} results", call.op->name,
                 call.num_results);
}

Status DeviceSupports(TpDevice* device, const TpCall* request, bool* takes) {
  TP_REQUIRE(device);
  TP_REQUIRE(request);
  TP_REQUIRE(takes);
  const TpCall given = KnownFields(request);
  TP_RETURN_IF_ERROR(CheckWhole(given));
  Call call(Op::From(given.op), Device::From(device), {},
            {given.attrs, given.num_attrs});
  for (const TpTensor* input : Args(given.inputs, given.num_inputs)) {
    TensorRef& moved = call.converted.emplace_back();
    if (input != nullptr) {
      moved = Tensor::Slot(*call.device, input->dtype, ShapeOf(*input));
    }
    call.inputs.push_back(moved.get());
  }
  TP_RETURN_IF_ERROR(call.Bind());
  const Status status = Supports(call);
  *takes = status.ok();
  return UnlessDeclined(status);
}

Status RunOnlyKernel(const TpContext* context, const TpCall* request,
                     bool* done) {
  TP_REQUIRE(request);
  TP_REQUIRE(done);
  const TpCall given = KnownFields(request);
  TP_RETURN_IF_ERROR(CheckWhole(given));
  Call call(Op::From(given.op), Device::From(given.device),
            {given.inputs, given.num_inputs}, {given.attrs, given.num_attrs});
  call.donated = given.donated;
  TP_RETURN_IF_ERROR(call.Bind());
  for (const TpTensor* input : call.inputs) {
    if (input == nullptr) continue;
    TP_RETURN_IF_ERROR(CheckNotTraced(*input));
    if (Tensor::From(input)->indirect()) {
      return Invalid("run_kernel takes no tensor from make_mutable");
    }
  }
  const Status status = RunWithKernel(Context(context), call);
  *done = status.ok();
  if (!*done) return UnlessDeclined(status);
  return HandOver(call.TakeResults(), given.results);
}

}  // namespace

void AddWrapperFunctions(TpRuntime& table) {
  table.device_has_kernel = Guarded<DeviceHasKernel>;
  table.device_supports = Guarded<DeviceSupports>;
  table.run_kernel = Guarded<RunOnlyKernel>;
}

}  // namespace tensorplug
