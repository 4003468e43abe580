// Keeps an op from rounding a host scalar to the dtype of the tensor beside it.
// In float16, 65536 would be infinite and 1e-8 would be zero.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

// How much of a scalar a dtype must keep.
enum class Fidelity {
  kRange,   // It neither overflows nor underflows.
  kDigits,  // That, and as many digits as float32 keeps.
};

// The narrowest dtype that keeps each host scalar with that fidelity, among
// call.operands and the wider dtypes of its kind. If none does, the widest that
// the device has.
DLDataType DtypeForScalars(const Call& call, Fidelity fidelity);

// If the operands' dtype would spoil a scalar, has the call computed in a wider
// one and its result rounded.
void WidenForScalars(Call& call);

// The dtype rule of arithmetic on two operands.
template <Rule Operands = Promoted>
Status Arithmetic(Call& call) {
  TP_RETURN_IF_ERROR(Operands(call));
  if (call.input(0).is_scalar() || call.input(1).is_scalar()) {
    WidenForScalars(call);
  }
  return OkStatus();
}

}  // namespace tensorplug
