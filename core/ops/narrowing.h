// Binding a call on a device that lacks a dtype of 64 bits, and so computes in
// the 32-bit one. The ops' own rules know nothing of that.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

// After the op's rule for dtypes. Narrows the operands, the result that has
// their dtype, and any dtype that the caller asked for.
void NarrowDtypes(Call& call);

// After its rule for shapes. Narrows indices, and refuses any other result that
// the device cannot hold.
Status NarrowResults(Call& call);

}  // namespace tensorplug
