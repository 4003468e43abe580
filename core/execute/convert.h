// Giving a call's inputs the device and the dtypes that a kernel expects.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

inline DLDataType WantedDtype(const Call& call, size_t i) {
  const TpKind kind = call.op->input_param(i).kind;
  if (kind > TP_OPERANDS) return call.device->Narrowed(DtypeOfKind(kind));
  const bool keeps = call.op->GivesOnlyShape(i) && !call.input(i).is_scalar();
  return keeps ? call.input(i).dtype : call.operands;
}

inline Type WantedType(const Call& call, size_t i) {
  return {call.device, WantedDtype(call, i), ToDims(call.input(i).dims())};
}

bool CanHoldInputs(const Call& call);

// For a dry run: replaces each input with a dense tensor of the wanted type
// that has no payload, so that the run needs no conversion or copy.
void ReplaceInputsWithSlots(Call& call);

// Gives a tensor or a host scalar another device or dtype.
using Converter = StatusOr<TensorRef>(const Context& context, Tensor& input,
                                      Device& device, DLDataType dtype);
// The default Converter. No trace or tape sees its calls.
Converter Convert;

// Replaces input `i` with what `convert` makes of it, and marks it as donated.
Status ConvertInput(const Context& context, Call& call, size_t i,
                    Converter convert);

// Converts each input of a bound call that has the wrong device or dtype.
inline Status ConvertInputs(const Context& context, Call& call,
                            Converter convert = Convert) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TpTensor* x = call.inputs[i];
    if (x != nullptr &&
        (x->device != call.device || x->dtype != WantedDtype(call, i))) {
      TP_RETURN_IF_ERROR(ConvertInput(context, call, i, convert));
    }
  }
  return OkStatus();
}

}  // namespace tensorplug
