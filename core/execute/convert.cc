#include "core/execute/convert.h"

#include "core/execute/execute.h"
#include "core/execute/transfer.h"

namespace tensorplug {

bool CanHoldInputs(const Call& call) {
  if (call.device->dtypes == nullptr) return true;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] != nullptr &&
        !call.device->Holds(WantedDtype(call, i))) {
      return false;
    }
  }
  return true;
}

StatusOr<TensorRef> Convert(const Context& context, Tensor& input,
                            Device& device, DLDataType dtype) {
  if (context.dry_run != nullptr && input.device != &device) {
    return Tensor::Slot(device, dtype, {});
  }
  if (input.is_scalar()) return PlaceScalar(context, input, device, dtype);
  if (input.dtype == dtype) return Transfer(context, input, device);
  TP_ASSIGN_OR_RETURN(
      const TensorRef cast,
      Compute<"astype">(context, input.home(), {&input}, {dtype}));
  return Transfer(context, *cast, device);
}

Status ConvertInputs(const Context& context, Call& call, Converter convert) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TpTensor* input = call.inputs[i];
    if (input == nullptr) continue;
    const DLDataType dtype = WantedDtype(call, i);
    if (input->device == call.device && input->dtype == dtype) continue;
    TP_ASSIGN_OR_RETURN(TensorRef converted,
                        convert(context, call.input(i), *call.device, dtype));
    call.inputs[i] = converted.get();
    if (i < 64) call.donated |= uint64_t{1} << i;
    call.converted.push_back(std::move(converted));
  }
  return OkStatus();
}

}  // namespace tensorplug
