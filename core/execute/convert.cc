#include "core/execute/convert.h"

#include "core/execute/execute.h"
#include "core/execute/transfer.h"

namespace tensorplug {

bool CanHoldInputs(const Call& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] != nullptr &&
        !call.device->Holds(WantedDtype(call, i))) {
      return false;
    }
  }
  return true;
}

void ReplaceInputsWithSlots(Call& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    call.inputs[i] =
        call.converted.emplace_back(WantedType(call, i).Slot()).get();
  }
}

StatusOr<TensorRef> Convert(const Context& context, Tensor& input,
                            Device& device, DLDataType dtype) {
  if (context.dry_run != nullptr && input.device != &device) {
    return Tensor::Slot(device, dtype, {});
  }
  if (input.is_scalar()) return PlaceScalar(context, input, device, dtype);
  if (device.Narrowed(input.dtype) == dtype) {
    return Transfer(context, input, device);
  }
  TP_ASSIGN_OR_RETURN(
      const TensorRef cast,
      Compute<"astype">(context, input.home(), {&input}, {dtype}));
  return Transfer(context, *cast, device);
}

Status ConvertInput(const Context& context, Call& call, size_t i,
                    Converter convert) {
  TP_ASSIGN_OR_RETURN(
      TensorRef converted,
      convert(context, call.input(i), *call.device, WantedDtype(call, i)));
  call.inputs[i] = call.converted.emplace_back(std::move(converted)).get();
  if (i < 64) call.donated |= uint64_t{1} << i;
  return OkStatus();
}

}  // namespace tensorplug
