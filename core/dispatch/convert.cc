#include "core/dispatch/convert.h"

#include "core/dispatch/dispatch.h"
#include "core/movement/transfer.h"
#include "core/record/record.h"

namespace tensorplug {

StatusOr<TensorRef> Convert(const Context& context, Tensor& input,
                            Device& device, DLDataType dtype) {
  if (context.rehearsing && input.device != &device) {
    return Tensor::Slot(device, dtype, {});
  }
  const bool recorded = context.recording != nullptr;
  if (input.is_scalar()) {
    return recorded ? RecordScalar(context, input, device, dtype)
                    : PlaceScalar(context, input, device, dtype);
  }
  TensorRef converted(&input);
  if (input.dtype != dtype) {
    TP_ASSIGN_OR_RETURN(
        converted, Apply<"astype">(context, input.home(), {&input}, {dtype}));
  }
  return recorded ? RecordTransfer(context, *converted, device)
                  : Transfer(context, *converted, device);
}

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
    call.inputs[i] = converted.get();
    if (i < 64) call.donated |= uint64_t{1} << i;
    temporaries.push_back(std::move(converted));
  }
  return OkStatus();
}

}  // namespace tensorplug
