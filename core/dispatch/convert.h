// Giving a call's inputs the device and the dtypes that a kernel expects.

#ifndef TENSORPLUG_CORE_DISPATCH_CONVERT_H_
#define TENSORPLUG_CORE_DISPATCH_CONVERT_H_

#include "core/base/context.h"
#include "core/ops/op.h"

namespace tensorplug {

// Owns the inputs that were made for a call.
using Temporaries = absl::InlinedVector<TensorRef, 4>;

inline DLDataType WantedDtype(const Call& call, size_t i) {
  switch (call.op->input_param(i).kind) {
    case TP_MASK:
      return kBool;
    case TP_INDICES:
      return kInt64;
    default:
      return call.op->GivesOnlyShape(i) && !call.input(i).is_scalar()
                 ? call.input(i).dtype
                 : call.operands;
  }
}

inline bool CanHoldInputs(const Call& call) {
  for (size_t i = 0; call.device->dtypes != nullptr && i < call.inputs.size();
       ++i) {
    if (call.inputs[i] != nullptr &&
        !call.device->Holds(WantedDtype(call, i))) {
      return false;
    }
  }
  return true;
}

// The recorders of `context` see the conversion.
StatusOr<TensorRef> Convert(const Context& context, Tensor& input,
                            Device& device, DLDataType dtype);

Status ConvertInputs(const Context& context, Call& call,
                     Temporaries& temporaries);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DISPATCH_CONVERT_H_
